import numpy as np
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import make_clustered_split
from xsimgcl_tf import Interactions
from xsimgcl_tf.models.batches import build_batch_dataset, encode_epoch

TRAIN, _ = make_clustered_split(user_count=10)


@given(st.integers(1, len(TRAIN)))
@settings(max_examples=8)
def test_epoch_visits_each_pair_once(batch_size):
    users, items, valid_mask, pair_indices = np.moveaxis(encode_epoch(TRAIN, batch_size, "pairs", 0, 0), 1, 0)
    assert sorted(pair_indices[valid_mask == 1]) == list(range(len(TRAIN)))
    np.testing.assert_array_equal([users, items], [TRAIN.user_indices[pair_indices], TRAIN.item_indices[pair_indices]])


def test_order_depends_only_on_the_seed_and_the_epoch():
    def list_batches(seed, epoch_range):
        return np.stack(list(build_batch_dataset(TRAIN, len(TRAIN), "pairs", seed, epoch_range)))

    first, second = list_batches(0, range(2))
    np.testing.assert_array_equal(list_batches(0, range(1, 2))[0], second)
    assert (first != second).any() and (first != list_batches(1, range(1))[0]).any()


def test_user_sampler_draws_users_uniformly_and_then_their_pairs_uniformly():
    degrees = np.array([1, 5, 30])
    interactions = Interactions.from_matrix(scipy.sparse.csr_array(np.arange(30) < degrees[:, None]))
    pair_indices = np.concatenate([encode_epoch(interactions, 36, "users", 0, epoch)[0, 3] for epoch in range(200)])
    expected_counts = len(pair_indices) / 3 / np.repeat(degrees, degrees)
    assert scipy.stats.chisquare(np.bincount(pair_indices), expected_counts).pvalue > 1e-3


def test_autotuner_is_disabled():
    assert build_batch_dataset(TRAIN, 8, "pairs", 0, range(1)).options().autotune.enabled is False
