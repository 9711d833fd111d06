"""Writes one HTML page from finished runs, sweeps and benchmarks, with its tables and figures as files for a paper.

python -m xsimgcl_tf.report --runs=runs/sweep --output=report.html
"""

from pathlib import Path

from xsimgcl_tf import command
from xsimgcl_tf.config.report import ReportSettings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.studies.extras import require_report_extra


def main() -> None:
    settings = ReportSettings(**command.get_explicit_flags(ReportSettings))
    require_report_extra()
    directories = [Path(path).expanduser() for path in settings.runs]
    if missing_paths := [str(directory) for directory in directories if not directory.is_dir()]:
        raise InputError(f"--runs must name directories, and these are not: {', '.join(missing_paths)}.")
    command.start_tensorflow()
    from xsimgcl_tf.studies.report_writer import write_report
    from xsimgcl_tf.studies.runs import find_runs
    from xsimgcl_tf.studies.timing import read_timings

    runs, timings = find_runs(directories), read_timings(directories)
    if not (runs or timings):
        raise InputError(f"No finished run or benchmark is in {', '.join(settings.runs)}. Check --runs.")
    *file_paths, page_path = write_report(runs, timings, settings)
    command.print_result({"page": page_path, "files": file_paths}, str(page_path))


if __name__ == "__main__":
    command.define_flags(ReportSettings)
    command.run_command(main, ("runs", "output"))
