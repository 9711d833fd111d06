"""Measures what each ranking signal adds on the last tenth of a log with timestamps.

python tools/ablate_signals.py orders.csv --epochs=8

One model is trained before the validation period and one before the test period. Each row refits the weights with the
first, without one group of features, and scores NDCG@20 with the second.
"""

import argparse
from collections.abc import Mapping

from xsimgcl_tf import Recommender
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.ranking.baselines import COMPARED_METRIC, evaluate_baselines
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.ranking.weight_fit import fit_scorer_weights
from xsimgcl_tf.tables import format_table
from xsimgcl_tf.training.settings_resolution import resolve_settings

# A row leaves out the features whose names contain one of these strings.
_OMITTED_FEATURES = {
    "all signals": (),
    "without embeddings": ("cosine",),
    "without the latest items": ("latest_cosine", "history_cosine"),
    "without item-kNN": ("item_knn",),
    "without the trend": ("buyers_", "sales_30"),
    "without repeats": ("repeat",),
}


def omit_features(weights: Mapping[str, float] | None, patterns: tuple[str, ...]) -> dict[str, float]:
    """Without the embeddings, item-kNN keeps its weights from co-purchases."""
    weights = dict(weights or {})
    if "cosine" in patterns:
        weights["log_item_knn"] = weights["cosine_item_knn"]
    return {name: weight for name, weight in weights.items() if not any(each in name for each in patterns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--epochs", type=int, required=True, help="What validation picks in the default command.")
    options = parser.parse_args()
    split = split_events(Interactions.of(options.log), SplitSettings("global_time"))
    assert split.valid is not None and split.test is not None
    search_ranker, tested_ranker = (
        Recommender(epochs=options.epochs, test_share=0).fit(train, progress=False).ranker
        for train in (split.train, split.train_and_valid)
    )
    settings = resolve_settings({}, train=split.train, is_chronological=True)[1]
    validator, rows = Validator(split.train, split.valid, settings), {}
    tasks = {"new items": False} | ({} if split.test.matrix_including_seen is None else {"with repeats": True})
    for label, patterns in _OMITTED_FEATURES.items():
        start = settings.replace_fields(
            scorer_weights=omit_features(settings.scorer_weights, patterns),
            scorer_weights_including_seen=omit_features(settings.scorer_weights_including_seen, patterns),
        )
        fitted = fit_scorer_weights(validator, search_ranker.trained_model, start)
        ranker = tested_ranker.replace_weights(fitted.scorer_weights or {}, fitted.scorer_weights_including_seen)
        rows[label] = {
            task: evaluate_ranker(ranker, split.test, (20,), include_seen=include_seen).compute_means()[COMPARED_METRIC]
            for task, include_seen in tasks.items()
        }
    for task, include_seen in tasks.items():
        for name, result in evaluate_baselines(split, (20,), include_seen).items():
            rows.setdefault(name.replace("_", " "), {})[task] = result.compute_means()[COMPARED_METRIC]
    print(format_table([{"ranking": label, **scores} for label, scores in rows.items()]))


if __name__ == "__main__":
    main()
