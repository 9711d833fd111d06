import json
import os
import socket
import time

import numpy as np
import pytest

from tests.support import make_clustered_split, start_command, wait_for_command, write_csv
from xsimgcl_tf import Recommender

SETTINGS = {"layers": 2, "embedding_size": 8, "batch_size": 64, "epochs": 12, "recipe": "paper", "averaging": 1.0}


def start_workers(directory, *flags, second_worker_flags=()):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]}
    flags += (*(f"--{name}={value}" for name, value in SETTINGS.items()), "--strategy=multi_worker")
    return [
        start_command(
            "main",
            *flags,
            *(second_worker_flags if index else ()),
            f"--output_dir={directory / str(index)}",
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index in range(2)
    ]


requires_workers = pytest.mark.skipif(
    not os.environ.get("XSIMGCL_TEST_WORKERS"), reason="workers listen on every interface; see WORKSPACE.md"
)


@requires_workers
def test_after_a_worker_is_killed_the_chief_exits_and_both_resume_to_the_model_of_one_device(tmp_path):
    data = write_csv(tmp_path / "pairs.csv", make_clustered_split()[0])
    running = start_workers(tmp_path, f"--dataset={data}")
    while not (tmp_path / "0" / "checkpoints" / "trial.npz").exists() and running[0].poll() is None:
        time.sleep(0.01)
    running[1].kill()
    survivor, _ = map(wait_for_command, running)
    assert survivor.returncode == 1 and "Start all workers again" in survivor.stderr, survivor.stderr
    assert "Traceback" not in survivor.stderr

    chief, other = map(wait_for_command, start_workers(tmp_path, f"--dataset={data}"))
    assert (chief.returncode, other.returncode) == (0, 0), chief.stderr + other.stderr
    assert "Resuming" in chief.stderr and not (tmp_path / "1").exists()
    distributed, single = Recommender.load(tmp_path / "0"), Recommender(**SETTINGS).fit(data, progress=False)
    np.testing.assert_allclose(distributed.user_embeddings.vectors, single.user_embeddings.vectors, atol=1e-4)
    assert distributed.metrics["test"] == pytest.approx(single.metrics["test"], abs=5e-3)


@requires_workers
@pytest.mark.parametrize(("flag", "message"), [("--seed=1", "--seed is 1, not 0"), ("--k_core=5", "other data")])
def test_workers_that_differ_are_refused(tmp_path, flag, message):
    for result in map(wait_for_command, start_workers(tmp_path, second_worker_flags=[flag])):
        assert result.returncode == 3 and message in result.stderr, result.stderr
    assert not list(tmp_path.iterdir())
