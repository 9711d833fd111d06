"""Scores `recommend_from_history` on users who are excluded from training, beside a most-popular list.

    python tools/new_users.py --dataset=yelp2018 --recipe=fast --epochs=4

A tenth of the users are removed. Their training items are the history, and their test items are the targets.
"""

import numpy as np

from xsimgcl_tf import command, tables
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.errors import InputError

_NEW_USER_SHARE = 0.1


def main() -> None:
    data_settings = DataSettings(**command.get_explicit_flags(DataSettings))
    explicit_settings = command.get_explicit_flags(Settings)
    command.start_tensorflow()
    from xsimgcl_tf import Interactions, Recommender
    from xsimgcl_tf.data.datasets import load_dataset
    from xsimgcl_tf.data.held_out import align_held_out
    from xsimgcl_tf.ranking.metrics import MAIN_K, MetricAccumulator

    dataset = load_dataset(data_settings)
    if dataset.test is None:
        raise InputError(f"--dataset={data_settings.dataset} has no test split. Give a data set that has one.")
    train, test_matrix = dataset.train, align_held_out(dataset.test, dataset.train).matrix
    is_new = np.random.default_rng(0).random(len(train.user_ids)) < _NEW_USER_SHARE
    retained = Interactions.from_event_log(train.events.select(~is_new[train.events.user_indices]))
    recommender = Recommender(**explicit_settings, test_share=0).fit(retained)

    user_indices = np.flatnonzero(is_new & (np.diff(test_matrix.indptr) > 0))
    histories = [train.matrix[[user_index]].indices for user_index in user_indices]
    served_ids = recommender.recommend_from_history([train.item_ids.ids[items] for items in histories], MAIN_K).item_ids
    popular_ids = retained.item_ids.ids[np.argsort(-np.bincount(retained.item_indices), kind="stable")]
    popular_items = train.item_ids.get_indices(popular_ids)
    lists_by_method = {
        "from_history": train.item_ids.get_indices(served_ids.ravel()).reshape(served_ids.shape),
        "most popular": np.stack([popular_items[~np.isin(popular_items, items)][:MAIN_K] for items in histories]),
    }
    rows = []
    for method, item_indices in lists_by_method.items():
        accumulator = MetricAccumulator(test_matrix, [MAIN_K])
        accumulator.add_lists(user_indices, item_indices)
        rows.append({"method": method, "new_users": len(user_indices)} | accumulator.compute_result().compute_means())
    command.print_result(rows, tables.format_table(rows))


if __name__ == "__main__":
    command.define_flags(DataSettings, Settings, without=("test_share",))
    command.run_command(main)
