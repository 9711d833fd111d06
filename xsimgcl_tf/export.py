"""Exports a finished run: a SavedModel, a new version for a model server, or vectors.

python -m xsimgcl_tf.export --run_dir=runs/shop --model_base_path=models/shop
"""

from pathlib import Path

from xsimgcl_tf import command, storage
from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.ranking import StoredRunOptions
from xsimgcl_tf.errors import UsageError


class ExportFlags(ValidatedSettings):
    """What to export. Several destinations can be given at once."""

    saved_model: str | None = declare_setting(None, "Write a SavedModel to this directory.")
    model_base_path: str | None = declare_setting(
        None, "Add a SavedModel to this model server directory as its next version, in one atomic step."
    )
    vectors: str | None = declare_setting(None, "Write ids and vectors to this directory, as Parquet.")
    projector: str | None = declare_setting(None, "Write a log directory for TensorBoard's projector.")
    public: bool = declare_setting(False, "Leave out all user ids, user vectors and histories.")


def main() -> None:
    flags = ExportFlags(**command.get_explicit_flags(ExportFlags))
    run_options = StoredRunOptions(**command.get_explicit_flags(StoredRunOptions))
    destinations = {name: Path(value).expanduser() for name, value in flags if isinstance(value, str)}
    if not destinations:
        raise UsageError("Give at least one of --saved_model, --model_base_path, --vectors and --projector.")
    if len({path.resolve() for path in destinations.values()}) < len(destinations):
        raise UsageError("Two exports have the same destination. Give each its own directory.")
    for name in destinations.keys() - {"model_base_path"}:
        storage.check_replaceable(destinations[name])
    command.start_tensorflow()
    from xsimgcl_tf.stored_run import load_client

    client = load_client(run_options)
    exporters = {
        "saved_model": client.export_saved_model,
        "model_base_path": client.publish,
        "vectors": client.export_vectors,
        "projector": client.export_projector,
    }
    paths = {name: str(exporters[name](path, flags.public)) for name, path in destinations.items()}
    command.print_result(paths, "\n".join(paths.values()))


if __name__ == "__main__":
    command.define_flags(StoredRunOptions, ExportFlags)
    command.run_command(main, main_flags=("run_dir", "saved_model", "model_base_path", "public"))
