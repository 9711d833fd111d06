"""Runs a grid of settings with several seeds, and writes summary.csv. Started again, it resumes.

python -m xsimgcl_tf.sweep --dataset=yelp2018 --grid=model=lightgcn,xsimgcl --grid=layers=2,3 --seeds=5

These two flags may be repeated:
  --grid=NAME=V1,V2
      Values of a data or training flag. Several grids are crossed. A plain --NAME, or a later grid, replaces one.
  --variant='NAME=V NAME=V'
      One of several sets of flags, each crossed with the grid.
"""

import re
import sys

from absl import flags

from xsimgcl_tf import command, tables
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.config.sweep import SweepDefinition, SweepOptions, SweepSettings
from xsimgcl_tf.errors import TrainingError

_MAIN_FLAGS = ("dataset", "output_dir", "seeds", "baseline", "recipe")
# The terminal shows these columns of the test metrics, and summary.csv all of them.
_PRINTED_METRIC_COLUMNS = ("recall@20_mean", "recall@20_std", "recall@20_p_adjusted", "ndcg@20_mean", "ndcg@20_std")
_METRIC_COLUMN = re.compile(r"p_value|.+@\d+_.+")


def main() -> None:
    definition = SweepDefinition.from_flags(
        command.get_explicit_flags(DataSettings) | command.get_explicit_flags(Settings),
        flags.FLAGS.grid,
        flags.FLAGS.variant,
        SweepSettings(**command.get_explicit_flags(SweepSettings)),
    )
    options = SweepOptions(**command.get_explicit_flags(SweepOptions))
    command.start_tensorflow()
    from xsimgcl_tf.studies.sweeps import run_sweep

    rows = run_sweep(definition, options)
    printed_rows = [
        {name: row[name] for name in row if name in _PRINTED_METRIC_COLUMNS or not _METRIC_COLUMN.fullmatch(name)}
        for row in rows
    ]
    command.print_result(rows, tables.format_table(printed_rows))
    if error_count := sum("error" in row for row in rows):
        raise TrainingError(f"{error_count} of {len(rows)} points failed; the column error says why.")


if __name__ == "__main__":
    command.define_flags(SweepSettings, DataSettings, Settings, SweepOptions)
    for flag_name in ("grid", "variant"):
        flags.DEFINE_multi_string(flag_name, [], "See the start of --help.", module_name=sys.argv[0])
    command.run_command(main, _MAIN_FLAGS)
