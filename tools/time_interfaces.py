"""Times reading and serving through the command, the Python API and the SavedModel.

python tools/time_interfaces.py --run_dir=runs/yelp2018 --rows=10000000
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import psutil

from xsimgcl_tf import Interactions, Recommender, tables
from xsimgcl_tf.backend import tf

_LIST_LENGTH = 20


def measure_call(task: str, interface: str, function: Callable[[], object], repeat_count: int = 1) -> dict[str, Any]:
    """Returns a row with the median time of `function`."""
    seconds = statistics.median(timeit.repeat(function, number=1, repeat=repeat_count))
    return {"task": task, "interface": interface, "ms": 1e3 * seconds}


def measure_command(task: str, *arguments: str, stop_text: str | None = None) -> dict[str, Any]:
    """Returns a row with the time and peak memory of a command, which is ended early once it logs `stop_text`."""
    with tempfile.TemporaryDirectory() as directory, (log_path := Path(directory, "log")).open("w") as log_file:
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", *arguments], stdout=subprocess.DEVNULL, stderr=log_file)
        while process.poll() is None and not (stop_text and stop_text in log_path.read_text()):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.05)
        elapsed_seconds = time.perf_counter() - start_time
        if process.poll() is None:
            process.kill()
        elif process.returncode:
            sys.exit(log_path.read_text())
    return {"task": task, "interface": "command", "ms": 1e3 * elapsed_seconds, "peak_mb": peak_bytes // 2**20}


def measure_serving(run_directory: Path) -> list[dict[str, Any]]:
    """Times each kind of query through each interface."""
    recommender, k = Recommender.load(run_directory), _LIST_LENGTH
    saved_model = tf.saved_model.load(str(run_directory / "saved_model"))
    user_ids, item_ids = recommender.user_embeddings.ids, recommender.item_embeddings.ids[:20]

    def bind_signature(name: str, **inputs: Any) -> Callable[[], object]:
        tensors = {key: tf.constant(value) for key, value in {"k": k, **inputs}.items()}
        return lambda: saved_model.signatures[name](**tensors)

    command = ("xsimgcl_tf.recommend", f"--run_dir={run_directory}", f"--k={k}")
    return [
        measure_call("one user", "SavedModel", bind_signature("serving_default", user_id=user_ids[:1]), 200),
        measure_call("one user", "API", lambda: recommender.recommend(user_ids[:1], k), 200),
        measure_call("one history", "SavedModel", bind_signature("from_history", item_id=item_ids[None]), 200),
        measure_call("one history", "API", lambda: recommender.recommend_from_history([item_ids], k), 200),
        measure_call("similar items", "SavedModel", bind_signature("similar_items", item_id=item_ids[:1]), 200),
        measure_call("similar items", "API", lambda: recommender.similar_items(item_ids[:1], k), 200),
        measure_call("all users", "SavedModel", bind_signature("serving_default", user_id=user_ids)),
        measure_call("all users", "API", lambda: sum(1 for _ in recommender.stream(k=k))),
        measure_command("one user", *command, f"--users={user_ids[0]}"),
        measure_command("all users", *command),
    ]


def measure_reading(row_count: int) -> list[dict[str, Any]]:
    """Times reading a made-up CSV file with text ids, ratings and timestamps."""
    with tempfile.TemporaryDirectory() as directory:
        path, task = str(Path(directory, "orders.csv")), f"read {row_count:,} rows"
        duckdb.execute(
            "COPY (SELECT 'u' || hash(range) % $users AS user, 'i' || hash(range, 1) % $items AS item, "
            "range % 5 + 1 AS rating, 1600000000 + range AS timestamp FROM range($rows)) TO $path",
            {"path": path, "rows": row_count, "users": row_count // 10, "items": row_count // 50},
        )
        flags = (f"--dataset={path}", f"--output_dir={Path(directory, 'run')}")
        return [
            measure_call(task, "API", lambda: Interactions.from_file(path)),
            measure_command(task, "xsimgcl_tf.main", *flags, stop_text=f"from {row_count:,} rows"),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run_dir", type=Path, required=True, help="a finished run")
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows of the file to read; 0 skips reading")
    options = parser.parse_args()
    print(
        tables.format_table(measure_serving(options.run_dir) + (measure_reading(options.rows) if options.rows else []))
    )


if __name__ == "__main__":
    main()
