"""The input of a model's `views` and `loss_terms`."""

import dataclasses
import functools

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.ops.hashing import derive_key


@dataclasses.dataclass(frozen=True)
class Batch:
    """One step's positive pairs and their negatives, as node indices. A node index is a row of the model's table.

    Users come first in the table, so the node index of an item is its item index plus the number of users.

    Attributes:
        users: int32 `[size]`.
        positive_items: int32 `[size]`, each user's item.
        negative_items: int32 `[size, negative_count]`, items that are not positive for the user.
        valid_mask: float32 `[size]`, 1 for a pair and 0 for the padding of an epoch's last batch.
        ranking_mask: float32 `[size]`, `valid_mask` without the users who have every item and so have no negative.
        pair_indices: int32 `[size]`, the index of each pair in the model's `interactions`.
        key: The step's uint32 scalar random key. Use `stream` to derive keys from it.
        column_indices: int32, the columns of the embeddings that this replica holds.
    """

    users: tf.Tensor
    positive_items: tf.Tensor
    negative_items: tf.Tensor
    valid_mask: tf.Tensor
    ranking_mask: tf.Tensor
    pair_indices: tf.Tensor
    key: tf.Tensor
    column_indices: tf.Tensor

    @property
    def size(self) -> int:
        """The number of pairs, including padding."""
        return self.users.shape[0]

    @functools.cached_property
    def pair_nodes(self) -> tf.Tensor:
        """`[2 · size]`: users, then positive items."""
        return add_optimization_barrier(tf.concat([self.users, self.positive_items], axis=0))

    @functools.cached_property
    def nodes(self) -> tf.Tensor:
        """`[3 · size]`: users, positive items, then each pair's first negative. Without negatives, `pair_nodes`."""
        if not self.negative_items.shape[1]:
            return self.pair_nodes
        return add_optimization_barrier(tf.concat([self.users, self.positive_items, self.negative_items[:, 0]], axis=0))

    def split(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """Splits the rows of `nodes` or `pair_nodes` into their parts, each `[size, ...]`."""
        return tf.split(rows, rows.shape[0] // self.size)

    def stream(self, *name: str | int) -> tf.Tensor:
        """Returns this step's key for the random stream `name`, which is independent of every other stream."""
        return derive_key(self.key, *name)
