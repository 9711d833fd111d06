"""Made-up data, dense reference formulas, and helpers that run the commands."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_pairs

ROOT = Path(__file__).parent.parent


def make_clustered_split(user_count=100, item_count=200, cluster_count=5, degree=16, seed=0):
    """Returns training and test pairs in which user `u<n>` has items `i<m>` with m = n modulo `cluster_count`.

    With the defaults, a random list of 20 items has a recall of about 0.1.
    """
    rng = np.random.default_rng(seed)
    pairs = [
        (f"u{user}", f"i{item}")
        for user in range(user_count)
        for item in rng.choice(np.arange(user % cluster_count, item_count, cluster_count), degree, replace=False)
    ]
    return hold_out_pairs(Interactions.from_arrays(*zip(*pairs, strict=True)), 0.25, seed)


def make_timed_events(user_count=200, item_count=100, cluster_count=5, event_count=4000, day_count=100, seed=0):
    """Returns user ids, item ids and timestamps, in time order, with the same clusters and with repeated pairs."""
    rng = np.random.default_rng(seed)
    users = rng.integers(user_count, size=event_count)
    items = users % cluster_count + cluster_count * rng.integers(item_count // cluster_count, size=event_count)
    timestamps = 1_600_041_600 + 86_400 * np.sort(rng.integers(day_count, size=event_count))
    return np.char.add("u", users.astype(str)), np.char.add("i", items.astype(str)), timestamps


def list_id_pairs(interactions):
    user_ids = interactions.user_ids.ids[interactions.user_indices]
    return list(zip(user_ids, interactions.item_ids.ids[interactions.item_indices], strict=True))


def group_items_by_user(interactions):
    items_by_user = {}
    for user_id, item_id in list_id_pairs(interactions):
        items_by_user.setdefault(user_id, []).append(item_id)
    return items_by_user


def write_csv(path, interactions):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user,item\n" + "".join(f"{user},{item}\n" for user, item in list_id_pairs(interactions)))
    return path


def make_skewed_matrix(user_count=40, item_count=70, seed=0):
    """Returns a 0/1 matrix with one very high degree and one isolated node on each side."""
    dense = np.random.default_rng(seed).random((user_count, item_count)) < 0.08
    dense[:, 1] = dense[2, :] = True
    dense[0, :] = dense[:, 0] = False
    return dense.astype(np.float32)


def build_dense_adjacency(matrix):
    user_count, item_count = matrix.shape
    blocks = [[np.zeros((user_count, user_count)), matrix], [matrix.T, np.zeros((item_count, item_count))]]
    return np.block(blocks).astype(np.float32)


def normalize_adjacency(adjacency):
    degrees = adjacency.sum(axis=1)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros_like(degrees), where=degrees > 0)
    return scale[:, None] * adjacency * scale


def assert_close(actual, expected, tolerance=1e-4):
    """The tolerance is relative to the largest expected value, since gradients are tiny."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-12)


def start_command(module, *flags, cwd=None, **environment):
    arguments = [sys.executable, "-m", f"xsimgcl_tf.{module}", *map(str, flags)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.Popen(arguments, cwd=cwd, env=environment, encoding="utf-8", stdout=-1, stderr=-1)


def wait_for_command(process):
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_command(module, *flags, **options):
    return wait_for_command(start_command(module, *flags, **options))
