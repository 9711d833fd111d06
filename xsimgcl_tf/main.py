"""Trains a model, tests it once, and exports it as a SavedModel.

python -m xsimgcl_tf.main --dataset=orders.csv --output_dir=runs/shop
python -m xsimgcl_tf.main --dataset=electronics --layers=3
"""

from xsimgcl_tf import command
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.summary import format_score_summary

_MAIN_FLAGS = ("dataset", "output_dir", "item_metadata", "warm_start", "model", "recipe", "layers", "epochs")


def main() -> None:
    settings, data_flags = command.get_explicit_flags(Settings), command.get_explicit_flags(DataSettings)
    options = command.get_explicit_flags(RunOptions)
    options.setdefault("output_dir", True)
    dataset_name = data_flags.pop("dataset", DataSettings().dataset)
    command.start_tensorflow()
    from xsimgcl_tf.recommender import Recommender

    recommender = Recommender(**settings).fit(dataset_name, **options, **data_flags)
    if (directory := recommender.output_directory) is not None:  # Only the chief of several workers has one.
        paths = {"output_dir": directory, "saved_model": directory / "saved_model"}
        metrics = {name: value for name, value in recommender.metrics.items() if name != "history"}
        command.print_result(paths | metrics, f"{format_score_summary(metrics)}\nSavedModel: {paths['saved_model']}")


if __name__ == "__main__":
    command.define_flags(DataSettings, Settings, RunOptions)
    command.run_command(main, _MAIN_FLAGS)
