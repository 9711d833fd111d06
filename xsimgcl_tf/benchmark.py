"""Times models through the real training loop, and draws Fig. 6.

python -m xsimgcl_tf.benchmark --datasets=yelp2018 --steps=50
"""

from xsimgcl_tf import command, tables
from xsimgcl_tf.config.benchmark import BenchmarkSettings
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings


def main() -> None:
    benchmark = BenchmarkSettings(**command.get_explicit_flags(BenchmarkSettings))
    data_settings = DataSettings(**command.get_explicit_flags(DataSettings))
    explicit_settings = command.get_explicit_flags(Settings)
    command.start_tensorflow()
    from xsimgcl_tf.studies.timing import run_benchmark

    timing = run_benchmark(benchmark, data_settings, explicit_settings, command.start_tensorflow)
    command.print_result(timing, tables.format_table(timing["rows"]))


if __name__ == "__main__":
    command.define_flags(BenchmarkSettings, DataSettings, Settings, without=("dataset", "model"))
    command.run_command(main)
