"""Shards embedding tables by columns over the replicas of a `tf.distribute` strategy.

Propagation acts on each column independently, so a replica needs the others only for the batch's rows. Every variable
is local to its replica and nothing is reduced: each replica computes the same loss and its own columns' gradient.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.ops.gradients import attach_custom_gradient

# TensorFlow never returns memory, and a collective needs several copies, so a table is gathered in blocks of this size.
_VALUES_PER_BLOCK = 2**22


def get_local_replica_ids(strategy: tf.distribute.Strategy) -> list[int]:
    """Returns the ids of the replicas of `strategy` that run in this process."""
    ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    return [int(replica_id) for replica_id in strategy.experimental_local_results(ids)]


class ColumnSharding:
    """The assignment of columns to replicas. Every variable of rank two is sharded, and the others are replicated.

    Args:
        width: The number of columns of a complete table.
        strategy: None gives one replica, which holds all columns.
    """

    def __init__(self, width: int, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.replica_count: int = self.strategy.num_replicas_in_sync
        self.shard_width = width // self.replica_count
        self._local_replica_ids = get_local_replica_ids(self.strategy)

    @contextlib.contextmanager
    def enter_scope(self) -> Iterator[None]:
        """Gives each variable that is created in this context an independent value on each replica."""

        def create_local_variable(create_variable: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
            kwargs["synchronization"] = tf.VariableSynchronization.ON_READ
            kwargs["aggregation"] = tf.VariableAggregation.ONLY_FIRST_REPLICA
            return create_variable(**kwargs)

        with contextlib.ExitStack() as stack:
            # A worker's single replica needs no scope, in which the strategy would broadcast the chief's values.
            if len(self._local_replica_ids) > 1:
                stack.enter_context(self.strategy.scope())
                stack.enter_context(tf.variable_creator_scope(create_local_variable))
            yield

    def run_on_replicas(self, function: Callable[[tf.Tensor], Any]) -> Any:
        """Calls `function` on each replica with its column indices, and returns the first local result."""
        if self.replica_count == 1:
            return function(tf.range(self.shard_width))
        results = self.strategy.run(lambda: function(self._get_column_indices()))
        return self.strategy.experimental_local_results(results)[0]

    def _get_column_indices(self) -> tf.Tensor:
        replica_id = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tf.range(self.shard_width) + tf.cast(replica_id, tf.int32) * self.shard_width

    def gather_columns(self, shards: Any) -> Any:
        """In a replica, maps a structure of `[count, shard_width]` tensors to tensors with all replicas' columns."""
        tensors = tf.nest.flatten(shards)
        gathered = tf.distribute.get_replica_context().all_gather(tf.identity(tf.concat(tensors, axis=0)), axis=1)
        gathered = tf.ensure_shape(gathered, [None, self.shard_width * self.replica_count])
        return tf.nest.pack_sequence_as(shards, tf.split(gathered, [tensor.shape[0] for tensor in tensors]))

    def compile_gathered(self, compute_shard: Callable[[], tf.Tensor]) -> Callable[[], tf.Tensor | np.ndarray]:
        """Returns a function that runs `compute_shard`, compiled, on each replica and concatenates the columns."""
        program = compile_with_xla(compute_shard)
        if self.replica_count == 1:
            return program
        # Only inside a graph does each replica get its own trace, with its own variables.
        run_on_replicas = tf.function(lambda: self.strategy.run(lambda: program()), autograph=False)
        return lambda: self._gather_to_host(run_on_replicas())

    def _gather_to_host(self, shards: Any) -> np.ndarray:
        """Concatenates the replicas' `[row_count, column_count]` tensors by columns. Every worker must call this."""
        row_count, column_count = self.get_local_shards(shards)[0].shape
        table = np.empty((row_count, column_count * self.replica_count), np.float32)
        block_size = max(_VALUES_PER_BLOCK // table.shape[1], 1)
        for rows in (slice(start, start + block_size) for start in range(0, row_count, block_size)):
            blocks = self.strategy.run(lambda shard, rows=rows: shard[rows], args=(shards,))
            table[rows] = self.strategy.gather(blocks, axis=1)
        return table

    def get_local_shards(self, variable: tf.Variable) -> tuple[tf.Variable, ...]:
        """Returns the component of `variable` on each replica of this process."""
        return self.strategy.experimental_local_results(variable)

    def read_variable(self, variable: tf.Variable) -> np.ndarray:
        """Returns the complete value of `variable`. Every worker must call this."""
        if variable.shape.rank == 2 and self.replica_count > 1:
            return self._gather_to_host(self.strategy.run(lambda: tf.identity(variable)))
        return np.asarray(self.get_local_shards(variable)[0])

    def write_variable(self, variable: tf.Variable, value: np.ndarray | float) -> None:
        """Assigns to each local replica its part of the complete `value`."""
        for replica_id, shard in zip(self._local_replica_ids, self.get_local_shards(variable), strict=True):
            is_sharded = variable.shape.rank == 2
            shard.assign(np.hsplit(np.asarray(value), self.replica_count)[replica_id] if is_sharded else value)


def substitute_gathered(shard: tf.Tensor, gathered: tf.Tensor, column_indices: tf.Tensor) -> tf.Tensor:
    """Returns the value of `gathered`, and routes the gradient of `column_indices` to `shard`.

    The value of `shard` is not read, so XLA does not compute it.
    """

    @attach_custom_gradient
    def substitute(shard: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(gathered), lambda upstream: tf.gather(tf.convert_to_tensor(upstream), column_indices, axis=1)

    return substitute(shard)
