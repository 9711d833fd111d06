"""Writes vectors with their ids, for a vector database and for TensorBoard's projector."""

import re
from pathlib import Path

import numpy as np

from xsimgcl_tf.ranking.ranker import Ranker

# The projector's own limit.
_MAX_PROJECTOR_POINTS = 100_000
_PROJECTOR_CONFIG = (
    'embeddings {\n  tensor_name: "items"\n  tensor_path: "items.tsv"\n  metadata_path: "labels.tsv"\n}\n'
)


def write_vectors(ranker: Ranker, directory: Path, public: bool) -> None:
    """Creates `directory` with `items.parquet` and, unless `public`, `users.parquet`. Each has a column `vector`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write_table(file_name: str, columns: dict[str, np.ndarray], vectors: np.ndarray) -> None:
        vector_column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table(columns | {"vector": vector_column}), directory / file_name)

    directory.mkdir()
    items = _select_items(ranker, public)
    write_table("items.parquet", _get_item_columns(ranker, items), ranker.scaled_item_vectors[items])
    if not public:
        write_table("users.parquet", {"user_id": ranker.user_ids.ids}, ranker.trained_model.user_vectors)


def write_projector(ranker: Ranker, directory: Path, public: bool) -> None:
    """Creates a log directory for TensorBoard's projector, with the vectors of the most popular items."""
    directory.mkdir()
    items, degrees = _select_items(ranker, public), ranker.context.pad_items(ranker.context.statistics.item_degrees)
    items = items[np.argsort(-degrees[items], kind="stable")[:_MAX_PROJECTOR_POINTS]]
    np.savetxt(directory / "items.tsv", ranker.scaled_item_vectors[items], fmt="%.6g", delimiter="\t")
    # The projector labels a point with its first column, and its TSV has no quoting.
    columns = dict(reversed(_get_item_columns(ranker, items).items())) | {"user_count": degrees[items]}
    rows = [columns.keys(), *zip(*columns.values(), strict=True)]
    lines = ("\t".join(re.sub(r"\s", " ", str(cell)) for cell in row) + "\n" for row in rows)
    (directory / "labels.tsv").write_text("".join(lines), encoding="utf-8")
    (directory / "projector_config.pbtxt").write_text(_PROJECTOR_CONFIG)


def _select_items(ranker: Ranker, public: bool) -> np.ndarray:
    """The nearest neighbours of a rare item's vector are its buyers' other items, so a public export leaves it out."""
    is_selected = ranker.context.statistics.item_degrees >= (ranker.settings.min_buyers if public else 0)
    return np.flatnonzero(np.pad(is_selected, (0, ranker.context.new_item_count), constant_values=True))


def _get_item_columns(ranker: Ranker, items: np.ndarray) -> dict[str, np.ndarray]:
    names = ranker.context.item_names
    return {"item_id": ranker.item_ids.ids[items]} | ({} if names is None else {"item_name": names[items]})
