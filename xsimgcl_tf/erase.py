"""Erases users from a finished run, and exports its SavedModel again.

python -m xsimgcl_tf.erase --run_dir=runs/shop --users=ann,bob
"""

from xsimgcl_tf import command
from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.id_flags import parse_id_list, read_id_file


class EraseRequest(ValidatedSettings):
    """The run, and the users to erase from it."""

    run_dir: str | None = declare_setting(None, "The directory of a finished run.")
    users: str | None = declare_setting(None, 'User ids, as in ann,bob,"Lee, A.".')
    users_file: str | None = declare_setting(None, "A file with one user id on each line.")


def main() -> None:
    request = EraseRequest(**command.get_explicit_flags(EraseRequest))
    if request.run_dir is None or (request.users is None and request.users_file is None):
        raise UsageError("Give a finished run as --run_dir, and the users to erase as --users or --users_file.")
    user_ids = {
        *(() if request.users is None else parse_id_list(request.users, "users")),
        *(() if request.users_file is None else read_id_file(request.users_file, "users_file")),
    }
    command.start_tensorflow()
    from xsimgcl_tf.training.run_directory import RunDirectory

    directory = RunDirectory(request.run_dir)
    with directory.acquire_lock(directory.read_identity()):
        result, erased_count = directory.read_result().erase_users(sorted(user_ids))
        if erased_count:
            directory.write_result(result)
    unknown_count = len(user_ids) - erased_count
    command.print_result(
        {"erased_user_count": erased_count, "unknown_user_count": unknown_count},
        f"Users erased from {directory.path}: {erased_count:,}. Ids that were not in the run: {unknown_count:,}.",
    )


if __name__ == "__main__":
    command.define_flags(EraseRequest)
    command.run_command(main)
