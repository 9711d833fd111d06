"""Runs the paper's experiments from flags/, and writes their tables and figures. Started again, it resumes.

python -m xsimgcl_tf.reproduce --dataset=yelp2018 --seeds=1
python -m xsimgcl_tf.reproduce --experiments=models,table8 --skip_measured

The flagfiles name the data sets and the settings. A data or training flag replaces them in every experiment.
"""

from xsimgcl_tf import command, tables
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.experiments import ReproductionSettings, read_experiments
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.errors import TrainingError
from xsimgcl_tf.studies.extras import require_report_extra

_PRINTED_COLUMNS = ("experiment", "dataset", "model", "recipe", "flags", "seeds", "recall@20", "ndcg@20")


def main() -> None:
    settings = ReproductionSettings(**command.get_explicit_flags(ReproductionSettings))
    if settings.print_measured:
        command.start_tensorflow()
        from xsimgcl_tf.studies.measured import format_measured_tables, read_measured_results

        measured_rows = read_measured_results()
        command.print_result(measured_rows, format_measured_tables(measured_rows))
        return
    require_report_extra()
    overrides = command.get_explicit_flags(DataSettings) | command.get_explicit_flags(Settings)
    experiments, options = read_experiments(settings, overrides), RunOptions(**command.get_explicit_flags(RunOptions))
    command.start_tensorflow()
    from xsimgcl_tf.studies.reproduction import run_reproduction

    rows, errors = run_reproduction(experiments, settings, options, command.start_tensorflow)
    table = tables.format_table([{name: row[name] for name in _PRINTED_COLUMNS} for row in rows])
    command.print_result(rows, f"{table}\nTables and figures: {settings.output_dir}".strip())
    if errors:
        raise TrainingError(f"{len(errors)} points failed, and the others are finished:\n" + "\n".join(errors))


if __name__ == "__main__":
    command.define_flags(RunOptions, without=("output_dir", "strategy", "profile"))
    command.define_flags(ReproductionSettings, DataSettings, Settings)
    command.run_command(main, ("experiments", "seeds", "output_dir"))
