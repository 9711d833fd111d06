import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.ranking.baselines import evaluate_baselines


def test_demo_has_genres_that_a_graph_walk_finds():
    demo = load_dataset(DataSettings(dataset="demo"))
    assert demo.made_up
    assert demo.test.compute_fingerprint() == load_dataset(DataSettings(dataset="demo")).test.compute_fingerprint()
    seen, expected = demo.train.matrix.toarray(), align_held_out(demo.test, demo.train).matrix.toarray()

    def count_hits(scores):
        return np.take_along_axis(expected, np.argsort(np.where(seen, np.inf, -scores))[:, :20], axis=1).sum()

    graph = seen / np.sqrt(seen.sum(0) * seen.sum(1, keepdims=True))
    assert count_hits(graph @ graph.T @ graph) > 2 * count_hits(seen.sum(0))


def test_default_data_set_is_deterministic_and_has_trends_and_repeats():
    first, second = load_dataset(DataSettings()), load_dataset(DataSettings())
    assert (first.name, first.made_up, len(first.train.user_ids)) == ("shop-demo", True, 1000)
    assert first.train.events.compute_fingerprint() == second.train.events.compute_fingerprint()
    split = split_events(first.train, SplitSettings())
    scores = {
        name: result.compute_means()["ndcg@20"] for name, result in evaluate_baselines(split, (20,), True).items()
    }
    assert split.method == "global_time"
    assert scores["buy_again"] > scores["recent_best_sellers"] > 1.2 * scores["best_sellers"]
