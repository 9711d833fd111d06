import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

from tests.ranking.factories import ITEM_COUNT, USER_COUNT, compute_reference_list, make_interactions, make_model
from tests.support import ROOT
from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import tfrs
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import evaluation, statistics
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.validation import Validator

USERS = np.arange(1, USER_COUNT)


@pytest.fixture(scope="module")
def held_out_items(ranker):
    """One unseen item for each of `USERS`."""
    unseen = 1 - ranker.context.interactions.seen_matrix.toarray()[USERS]
    return (unseen * np.random.default_rng(0).random(unseen.shape)).argmax(axis=1)


@pytest.fixture(scope="module")
def held_out(ranker, held_out_items):
    likes = np.zeros((USER_COUNT, ITEM_COUNT), dtype=bool)
    likes[USERS, held_out_items] = True
    return align_held_out(make_interactions(likes), ranker.context.interactions)


def test_evaluation_matches_a_full_sort_in_batches_and_shards(ranker, held_out, held_out_items, monkeypatch):
    monkeypatch.setattr(evaluation, "_TASK_USER_COUNT", 16)
    monkeypatch.setattr(evaluation, "_LIST_ENTRIES_PER_CALL", 1000)

    def map_three_shards(function, count):
        return np.concatenate([function(shard) for shard in np.array_split(np.arange(count), 3)])

    result = evaluate_ranker(ranker, held_out, (20, 50), map_three_shards)
    assert result.user_indices.tolist() == USERS.tolist()
    expected = [
        f"i{item}" in compute_reference_list(ranker, 50, user)[0]
        for user, item in zip(USERS, held_out_items, strict=True)
    ]
    assert result.metrics_by_user["recall@50"].tolist() == expected


def test_the_task_computes_its_loss_on_held_out_positives(ranker, held_out, held_out_items):
    logits = ranker.trained_model.user_vectors[USERS] @ ranker.trained_model.item_vectors[held_out_items].T
    expected = -np.diag(scipy.special.log_softmax(logits, axis=1)).mean()
    assert evaluate_ranker(ranker, held_out, (20,)).retrieval_loss == pytest.approx(expected, rel=1e-4)


def test_stock_factorized_top_k_equals_recall_for_one_held_out_item(client, held_out, held_out_items):
    metric = tfrs.metrics.FactorizedTopK(client.build_index(), ks=(20, 50))
    item_ids = tf.constant(client.item_embeddings.ids[held_out_items], tf.string)
    metric.update_state(tf.constant(USERS[:, None]), tf.constant(held_out_items[:, None]), true_candidate_ids=item_ids)
    means = evaluate_ranker(client.ranker, held_out, (20, 50)).compute_means()
    assert 0 < means["recall@20"] < means["recall@50"]
    assert [float(value) for value in metric.result()] == pytest.approx([means["recall@20"], means["recall@50"]])


def test_the_index_answers_vector_and_user_queries_with_exclusions(client, held_out_items):
    index, (item_ids, item_vectors) = client.build_index(k=4), client.item_embeddings
    user_vectors = client.user_embeddings.vectors[USERS]
    vector_lists = item_ids[np.argsort(-user_vectors @ item_vectors.T)[:, :5]]
    for queries, expected in (
        (user_vectors, vector_lists),
        (USERS, client.recommend(client.user_embeddings.ids[USERS], 5).item_ids),
    ):
        assert index(queries)[1].numpy().astype(str).tolist() == expected[:, :4].tolist()
        _, identifiers = index.query_with_exclusions(tf.constant(queries), tf.constant(expected[:, :1], tf.string))
        assert identifiers.numpy().astype(str).tolist() == expected[:, 1:].tolist()

    metric = tfrs.metrics.FactorizedTopK(index, ks=(5,))
    metric.update_state(user_vectors, item_vectors[held_out_items], tf.constant(item_ids[held_out_items], tf.string))
    assert float(metric.result()[0]) == pytest.approx(
        (vector_lists == item_ids[held_out_items, None]).any(axis=1).mean()
    )


def test_repeats_count_only_when_seen_items_are_included(ranker, held_out):
    repeats = dataclasses.replace(held_out, matrix_including_seen=ranker.context.interactions.matrix)
    assert evaluate_ranker(ranker, repeats, (ITEM_COUNT,), include_seen=True).compute_means()["recall@150"] == 1
    as_new = dataclasses.replace(held_out, matrix=ranker.context.interactions.matrix)
    assert evaluate_ranker(ranker, as_new, (ITEM_COUNT,)).compute_means()["recall@150"] == 0


def test_evaluation_without_scorable_pairs_is_refused(ranker):
    with pytest.raises(InputError, match="No held-out pair"):
        evaluate_ranker(ranker, align_held_out(ranker.context.interactions, ranker.context.interactions), (20,))


def test_the_validator_builds_item_knn_once_and_limits_users(ranker, held_out, monkeypatch):
    calls, neighbours = [], ranker.context.statistics.neighbours
    monkeypatch.setattr(statistics, "compute_neighbours", lambda matrix: calls.append(matrix) or neighbours)
    settings = Settings(**ranker.settings.model_dump())
    validator = Validator(ranker.context.interactions, held_out, settings)
    assert len(validator.evaluate(make_model(validator.train, seed=1), settings, user_limit=7).user_indices) == 7
    expected = evaluate_ranker(ranker, held_out, settings.top_k).compute_means()
    assert validator.evaluate(ranker.trained_model, settings).compute_means() == expected
    assert len(calls) == 1


_MIRRORED_SCRIPT = """
import numpy as np
from xsimgcl_tf.backend import tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from tests.ranking.factories import make_interactions, make_ranker
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.ranking import engine
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.training.distribution import WorkerGroup

ranker = make_ranker()
likes = np.random.default_rng(1).random((60, 150)) < 0.2
held_out = align_held_out(make_interactions(likes), ranker.context.interactions)
expected = evaluate_ranker(ranker, held_out, (20,)).compute_means()
engine.MIN_SCORES_TO_COMPILE = 0
workers = WorkerGroup(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
assert evaluate_ranker(ranker, held_out, (20,), workers.map_shards).compute_means() == expected
assert any(signature.entry_capacity for signature in ranker.get_engine("users")._traced_functions)
assert len(ranker.get_engine("users")._tensors_by_device) == 2
"""


def test_compiled_evaluation_runs_on_every_mirrored_device():
    process = subprocess.run(
        [sys.executable, "-c", _MIRRORED_SCRIPT], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
