"""Finished runs with made-up scores, which need no training and no files."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from xsimgcl_tf.studies.runs import FinishedRun
from xsimgcl_tf.training.identity import RunIdentity

METRICS = ("recall@10", "ndcg@10", "recall@20", "ndcg@20")
_USER_OFFSETS = np.linspace(-0.05, 0.05, 200)


def make_run(score, *, valid=None, seed=0, split="a", preset=None, model_code=None, path=None, **settings):
    """Returns a run whose mean is `score` for every metric. Users' scores have a little noise of mean zero."""
    noise = np.random.default_rng(int(1e6 * score) + seed).normal(0, 0.01, len(_USER_OFFSETS))
    details = dict.fromkeys(METRICS, score + _USER_OFFSETS + noise - noise.mean())
    directory = SimpleNamespace(path=Path(path or f"run-{score}-{seed}"), read_test_details=lambda: details)
    settings = {"model": "xsimgcl", "recipe": "paper", "seed": seed, **settings}
    metrics = {
        "data": {"name": "orders", "preset": preset, "made_up": False},
        "split": {"test_fingerprint": split},
        "test": dict.fromkeys(METRICS, score),
    }
    if valid is not None:
        metrics["valid"] = {"recall@20": valid}
    return FinishedRun(directory, RunIdentity(settings=settings, data="data", model_code=model_code), metrics)


def make_seeds(*scores, **options):
    return [make_run(score, seed=seed, **options) for seed, score in enumerate(scores)]
