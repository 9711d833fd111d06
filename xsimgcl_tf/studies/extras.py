"""Checks for the packages that only figures and the report need."""

import importlib.util

from xsimgcl_tf.errors import InputError


def require_report_extra() -> None:
    """Raises `InputError`, naming what to install, if a package of the extra `report` is missing."""
    missing = [name for name in ("matplotlib", "sklearn", "jinja2") if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(f'Figures need {", ".join(missing)}. In the project directory, run: pip install ".[report]"')
