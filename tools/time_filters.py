"""Times one request with and without a filter, through the API, the SavedModel and the command, on a made-up run.

python tools/time_filters.py --items=1000000
"""

import argparse
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from xsimgcl_tf import Recommender
from xsimgcl_tf.backend import tf
from xsimgcl_tf.tables import format_table

_USER_COUNT, _LIST_LENGTH = 10_000, 20
_FILTERS = [("include_items", 10), ("include_items", 10_000), ("exclude_items", 10), ("exclude_items", 10_000)]


def train_run(directory: Path, item_count: int) -> Recommender:
    """Trains matrix factorisation for one step on random pairs. Only the shapes matter for the timing."""
    items = np.arange(max(item_count, 20 * _USER_COUNT)) % item_count
    users = np.random.default_rng(0).integers(_USER_COUNT, size=len(items))
    model = Recommender("mf", epochs=1, max_steps=1, test_share=0)
    return model.fit((users, items), output_dir=directory, progress=False)


def build_calls(model: Recommender, filter_name: str, id_lists: list[list[str]]) -> dict[str, Callable[[], object]]:
    """Returns a request for each interface. An empty list in `id_lists` stands for no filter."""
    assert model.output_directory is not None
    filter_ids, changing_ids = id_lists[0], itertools.cycle(id_lists)
    inputs = {"user_id": ["1"], "include_seen": [False], "k": [_LIST_LENGTH], "history": [[""]]}
    inputs |= {"include_items": [[""]], "exclude_items": [[""]]} | {filter_name: [filter_ids or [""]]}
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    signature = _load_saved_model(model.output_directory).signatures["recommend"]
    filter_path = model.output_directory.parent / f"{filter_name}-{len(filter_ids)}.txt"
    filter_path.write_text("\n".join(filter_ids))
    command = [sys.executable, "-m", "xsimgcl_tf.recommend", f"--run_dir={model.output_directory}", "--users=1"]
    command += [f"--{filter_name}={filter_path}"] * bool(filter_ids)

    def call_api(item_ids: list[str]) -> object:
        return model.recommend(["1"], _LIST_LENGTH, **{filter_name: item_ids or None})  # type: ignore[arg-type]

    return {
        "api_same_ids": lambda: call_api(filter_ids),
        "api_new_ids": lambda: call_api(next(changing_ids)),
        "saved_model": lambda: signature(**tensors),
        "command_cpu": lambda: subprocess.run(command, check=True, capture_output=True),
    }


@functools.cache
def _load_saved_model(run_directory: Path) -> tf.Module:
    return tf.saved_model.load(str(run_directory / "saved_model"))


def measure_milliseconds(interface: str, function: Callable[[], object]) -> float:
    """Returns a command's CPU time, or the median wall time of the last 30 of 55 calls, once the API has compiled."""
    if interface == "command_cpu":
        return 1e3 * timeit.timeit(function, number=1, timer=lambda: sum(os.times()[2:4]))
    return 1e3 * statistics.median(timeit.repeat(function, number=1, repeat=55)[-30:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, default=10_000, help="the size of the catalogue")
    item_count, rng, rows = parser.parse_args().items, np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as directory:
        model = train_run(Path(directory, "run"), item_count)
        for filter_name, id_count in [("include_items", 0), *_FILTERS]:
            id_lists = [rng.integers(item_count, size=id_count).astype(str).tolist() for _ in range(20)]
            calls = build_calls(model, filter_name, id_lists)
            times = {f"{name}_ms": measure_milliseconds(name, function) for name, function in calls.items()}
            rows.append({"filter": f"{filter_name}, {id_count:,} ids" if id_count else "none", **times})
    print(format_table(rows))


if __name__ == "__main__":
    main()
