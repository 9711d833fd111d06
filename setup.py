import runpy
from pathlib import Path

from setuptools import find_packages, setup

REPORT = ["jinja2>=3.1", "matplotlib>=3.8"]
PROFILE = ["xprof>=2.20"]
DEV = [
    "hypothesis",
    "import-linter",
    "mypy",
    "pandas",
    "polars",
    "pytest",
    "pytest-xdist",
    "pytrec-eval-terrier",
    "ruff",
]

setup(
    name="xsimgcl-tf",
    version=runpy.run_path(str(Path(__file__).parent / "xsimgcl_tf" / "version.py"))["__version__"],
    description="XSimGCL and the models of its paper, in TensorFlow",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["xsimgcl_tf*"]),
    package_data={"xsimgcl_tf": ["py.typed"], "xsimgcl_tf.studies": ["*.csv", "*.html"]},
    install_requires=[
        "tensorflow>=2.19",
        "tf-keras>=2.19",
        'tensorflow-recommenders>=0.7.2; sys_platform != "darwin"',
        # On macOS, later releases require tensorflow-macos, which was abandoned at TensorFlow 2.16.
        'tensorflow-recommenders==0.7.2; sys_platform == "darwin"',
        "numpy>=1.26",
        "scipy>=1.13.1",
        "absl-py>=2",
        "duckdb>=2",
        "filelock>=4",
        "pooch>=1.8",
        "psutil>=5.9",
        "py-cpuinfo>=9",
        "requests>=2.31",
        "pyarrow>=15",
        "pydantic>=2.10",
        "scikit-learn>=1.4",
        "tabulate>=0.9",
        "tensorboard>=2.19",
        "threadpoolctl>=3.1",
        "tqdm>=4.66",
    ],
    extras_require={"report": REPORT, "profile": PROFILE, "dev": DEV + REPORT},
)
