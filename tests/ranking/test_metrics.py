import math

import numpy as np
import pytest
import pytrec_eval
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.ranking.metrics import MetricAccumulator


def test_metrics_of_a_worked_example():
    accumulator = MetricAccumulator(scipy.sparse.csr_array([[0, 0, 1, 1]]), [2])
    accumulator.add_lists(np.array([0]), np.array([[1, 2]]))
    ndcg = (1 / math.log2(3)) / (1 + 1 / math.log2(3))
    expected = {"recall@2": 0.5, "ndcg@2": ndcg, "precision@2": 0.5, "hit_rate@2": 1, "mrr@2": 0.5, "map@2": 0.25}
    assert accumulator.compute_result().compute_means() == pytest.approx(expected)


@given(seed=st.integers(0, 1000), density=st.sampled_from([0.02, 0.3, 0.9]))
def test_metrics_match_trec_eval(seed, density):
    rng = np.random.default_rng(seed)
    relevant = rng.random((9, 40)) < density
    relevant[np.arange(9), rng.integers(40, size=9)] = True
    lists = np.argsort(rng.random((9, 45)), axis=1)[:, :20]  # Indices from 40 are catalogue-only items.
    lists[0, 3:] = -1
    accumulator = MetricAccumulator(scipy.sparse.csr_array(relevant.astype(np.float32)), [1, 5, 20])
    for users in np.array_split(np.arange(9), 2):
        accumulator.add_lists(users, lists[users])
    result = accumulator.compute_result()

    judgements = {str(user): {str(item): 1 for item in np.flatnonzero(row)} for user, row in enumerate(relevant)}
    for k in (1, 5, 20):
        measures = {"recall": f"recall_{k}", "ndcg": f"ndcg_cut_{k}", "precision": f"P_{k}", "map": f"map_cut_{k}"}
        measures |= {"hit_rate": f"success_{k}", "mrr": "recip_rank"}
        run = {
            str(user): {str(item): -rank for rank, item in enumerate(row[:k]) if item >= 0}
            for user, row in enumerate(lists)
        }
        expected = pytrec_eval.RelevanceEvaluator(judgements, set(measures.values())).evaluate(run)
        for name, measure in measures.items():
            assert result.metrics_by_user[f"{name}@{k}"] == pytest.approx(
                [expected[str(user)][measure] for user in range(9)]
            )
    assert result.recall_by_item.sum() == pytest.approx(result.compute_means()["recall@20"])
    assert result.list_count_by_item.tolist() == [np.count_nonzero(lists == item) for item in range(40)]
