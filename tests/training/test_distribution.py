import subprocess
import sys

from tests.support import ROOT


def test_two_virtual_devices_give_the_model_of_one(tmp_path):
    # Devices can be made only before TensorFlow starts, so this needs a process of its own.
    program = [sys.executable, "-m", "tests.training.two_devices", tmp_path]
    result = subprocess.run(program, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
