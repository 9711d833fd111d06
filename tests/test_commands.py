import json
import shutil
import signal
import time

import pytest

from tests.support import make_clustered_split, run_command, start_command, wait_for_command, write_csv
from xsimgcl_tf import Recommender, __version__
from xsimgcl_tf.__main__ import COMMANDS
from xsimgcl_tf.backend import tf
from xsimgcl_tf.models import MODELS

CUSTOM_MODEL = """
from xsimgcl_tf.models import MODELS

class Margin(MODELS["mf"]):
    defaults = {"margin": 0.5}
"""


def test_main_resumes_after_a_kill_and_its_flagfile_repeats_the_run(tmp_path):
    for name, pairs in zip(("train", "test"), make_clustered_split(), strict=True):
        write_csv(tmp_path / "shop" / f"{name}.csv", pairs)
    flags = ("--dataset=shop", "--epochs=60", "--layers=1", "--embedding_size=8", "--batch_size=32")
    process = start_command("main", *flags, cwd=tmp_path)
    while not list(tmp_path.glob("runs/*/checkpoints/final.npz")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGKILL)
    wait_for_command(process)

    resumed = run_command("main", *flags, cwd=tmp_path)
    [directory] = tmp_path.glob("runs/*")
    assert resumed.returncode == 0 and "Resuming the final phase" in resumed.stderr, resumed.stderr
    metrics = json.loads((directory / "metrics.json").read_text())
    assert f"{metrics['test']['recall@20']:.4f}" in resumed.stdout
    assert metrics["data"]["interactions"] == 1600 and len(metrics["history"]) == 60
    assert any(b"step/bpr" in path.read_bytes() for path in directory.glob("tensorboard/final/events.*"))

    (tmp_path / "flags.cfg").write_text((directory / "flags.cfg").read_text(), encoding="utf-8-sig", newline="\r\n")
    repeated = run_command("main", "--flagfile=flags.cfg", "--output_dir=again", "--profile", "--json", cwd=tmp_path)
    assert json.loads(repeated.stdout)["test"] == metrics["test"]
    [trace] = tmp_path.glob("again/tensorboard/plugins/profile/*/*.xplane.pb")
    for part in ("propagation", "noise", "bpr", "info_nce", "optimizer"):
        assert f"step: {part}".encode() in trace.read_bytes()


def test_custom_setting_becomes_a_flag_and_threads_are_limited(tmp_path):
    (tmp_path / "my_models.py").write_text(CUSTOM_MODEL)
    flags = (
        "--margin=2",
        "--model",
        "my_models:Margin",
        "--dataset=demo",
        "--epochs=1",
        "--threads=1",
        "--output_dir=run",
    )
    result = run_command("main", *flags, "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["provenance"]["thread_count"] == 1, result.stderr
    assert "--margin=2.0" in (tmp_path / "run" / "flags.cfg").read_text().splitlines()


@pytest.mark.parametrize(
    ("module", "flags", "exit_code", "message"),
    [
        ("main", ["--layers=many"], 2, "--layers must be a valid integer"),
        ("main", ["--layer=3"], 2, "Did you mean: layers"),
        ("main", ["shop.csv"], 2, "Unexpected argument"),
        ("main", ["--flagfile=missing.cfg"], 2, "cannot be read"),
        ("main", ["--dataset=missing.csv"], 3, "missing.csv"),
        ("erase", ["--run_dir=."], 2, "--users"),
    ],
)
def test_error_ends_with_its_cause_and_no_traceback(tmp_path, module, flags, exit_code, message):
    result = run_command(module, *flags, cwd=tmp_path)
    assert result.returncode == exit_code and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not result.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", COMMANDS)
def test_help_needs_neither_tensorflow_nor_a_utf8_console(module):
    result = run_command(module, "--help", PYTHONIOENCODING="ascii", PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0 and "Main flags:" in result.stdout and "| tensorflow" not in result.stderr


def test_help_of_main_starts_with_the_main_flags_and_lists_the_models():
    text = " ".join(run_command("main", "--help").stdout.split())
    assert text.index("--dataset=VALUE") < text.index("Training:") < text.index("--batch_size")
    assert ", ".join(MODELS) in text and "2048 with --recipe=paper, derived from the data" in text


def test_package_lists_its_commands_and_version():
    assert run_command("main", "--version").stdout == f"xsimgcl-tf {__version__}\n"
    assert all(f"\n  {name} " in run_command("__main__").stdout for name in COMMANDS[:1] + COMMANDS[-1:])


def test_erase_removes_a_user_from_every_file(fitted_recommender, tmp_path):
    directory = shutil.copytree(fitted_recommender.output_directory, tmp_path / "run")

    def list_files_with_user():
        return {path.name for path in directory.rglob("*") if path.is_file() and b'"u77"' in path.read_bytes()}

    assert list_files_with_user() == {"model.npz", "test.npz"}
    result = run_command("erase", f"--run_dir={directory}", "--users=u77,nobody", "--json")
    assert json.loads(result.stdout) == {"erased_user_count": 1, "unknown_user_count": 1}, result.stderr
    assert not list_files_with_user()
    assert Recommender.load(directory).recommend(["u77", "u78"]).known.tolist() == [False, True]
    signature = tf.saved_model.load(str(directory / "saved_model")).signatures["serving_default"]
    assert signature(user_id=tf.constant(["u77", "u78"]), k=tf.constant(3))["known"].numpy().tolist() == [False, True]
