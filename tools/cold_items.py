"""Withholds a random fifth of the items with all their pairs, and ranks them alone for each user who has one.

python tools/cold_items.py --dataset=retail.csv.gz --item_metadata=descriptions.csv --test_share=0
"""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from xsimgcl_tf import command
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import STRING_KINDS, ItemCatalog
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.tables import format_table

LIST_LENGTH, USERS_PER_PART = 20, 1000


def rank_by_tfidf(
    catalog: ItemCatalog, train: Interactions, user_indices: np.ndarray, new_ids: np.ndarray
) -> np.ndarray:
    """Returns `[user_count, LIST_LENGTH]` indices into `new_ids`, by the sum of the cosines with a user's items."""
    columns = [column.values for column in catalog.columns.values() if column.kind in STRING_KINDS]
    # The last row stands for an item that the catalogue lacks.
    vectors = TfidfVectorizer().fit_transform([*map(" ".join, zip(*columns, strict=True)), ""])
    known_vectors, new_vectors = (vectors[catalog.item_ids.get_indices(ids)] for ids in (train.item_ids.ids, new_ids))
    parts = np.array_split(user_indices, -(-len(user_indices) // USERS_PER_PART))
    scores = ((train.matrix[users] @ known_vectors @ new_vectors.T).toarray() for users in parts)
    return np.concatenate([np.argsort(-each, axis=1)[:, :LIST_LENGTH] for each in scores])


def main() -> None:
    explicit_settings = command.get_explicit_flags(Settings)
    data_settings = DataSettings(**command.get_explicit_flags(DataSettings))
    dataset = load_dataset(data_settings)
    if dataset.catalog is None:
        raise UsageError("Give the items' descriptions as --item_metadata.")
    command.start_tensorflow()
    from xsimgcl_tf import Recommender
    from xsimgcl_tf.ranking.content.evaluation import align_cold_pairs, score_lists

    log, rng = dataset.train, np.random.default_rng(Settings(**explicit_settings).split_seed)
    new_items = rng.permutation(np.argsort(log.item_ids.ids))[: len(log.item_ids) // 5]
    is_withheld = np.isin(log.events.item_indices, new_items)
    train, test = (Interactions.from_event_log(log.events.select(mask)) for mask in (~is_withheld, is_withheld))
    recommender = Recommender(**explicit_settings).fit(train, item_metadata=dataset.catalog)

    matrix, new_ids = align_cold_pairs(test, train, test.item_ids), test.item_ids.ids
    user_indices = np.flatnonzero(np.diff(matrix.indptr))
    listed_ids = recommender.recommend(train.user_ids.ids[user_indices], LIST_LENGTH, include_items=new_ids).item_ids
    lists = {
        "TF-IDF neighbours": rank_by_tfidf(dataset.catalog, train, user_indices, new_ids),
        "xsimgcl_tf": test.item_ids.get_indices(listed_ids.ravel()).reshape(listed_ids.shape),
    }
    means = {
        name: score_lists(matrix, user_indices, each, (LIST_LENGTH,)).compute_means() for name, each in lists.items()
    }
    rows = [{"method": name, **{key: each[key] for key in ("recall@20", "ndcg@20")}} for name, each in means.items()]
    command.print_result(rows, format_table(rows))


if __name__ == "__main__":
    command.define_flags(DataSettings, Settings)
    command.run_command(main, main_flags=("dataset", "item_metadata", "split_seed"))
