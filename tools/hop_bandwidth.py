"""Compares one hop of propagation with the machine's memory bandwidth.

    python tools/hop_bandwidth.py data/yelp2018/train.txt

A hop must read one row for each direction of each edge, and write one row for each node. Padding does not count.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable

from xsimgcl_tf import Interactions
from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.ops.graph import NormalizedGraph, build_bipartite_adjacency

_COPIED_VALUE_COUNT = 2**27  # 512 MB, far more than any cache.


def measure_seconds(function: Callable[[tf.Tensor], tf.Tensor], argument: tf.Tensor) -> float:
    """Returns the median time of a call of `function`, compiled. Reading one value waits for the device."""
    compiled = compile_with_xla(function)
    return statistics.median(timeit.repeat(lambda: float(compiled(argument)[0, 0]), number=1, repeat=16)[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a file of training pairs")
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()
    interactions = Interactions.of(options.dataset)
    graph = NormalizedGraph(build_bipartite_adjacency(interactions.matrix))

    copy_seconds = measure_seconds(tf.negative, tf.random.normal([_COPIED_VALUE_COUNT // 64, 64]))
    hop_seconds = measure_seconds(graph.multiply, tf.random.normal([graph.node_count + 1, options.width]))
    copy_rate = 2 * 4 * _COPIED_VALUE_COUNT / copy_seconds
    hop_rate = 4 * options.width * (2 * len(interactions) + graph.node_count) / hop_seconds
    print(f"Copy: {copy_rate / 1e9:.1f} GB/s, read and written.")
    print(f"Hop: {1e3 * hop_seconds:.1f} ms, {hop_rate / 1e9:.1f} GB/s, {hop_rate / copy_rate:.2f} times the copy.")


if __name__ == "__main__":
    main()
