"""Encodes each column of a catalogue as unit vectors, so that a dot product is a similarity."""

from typing import TypeAlias

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.item_catalog import LABEL_SEPARATOR, STRING_KINDS, CatalogColumn, ItemCatalog
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.ranking.context import normalize_rows

# `[item_count, feature_count]`, float32. The row of an item with no value is zero.
FeatureMatrix: TypeAlias = scipy.sparse.csr_array | np.ndarray

# Bounds the characters of one column over all items, so that memory does not depend on the length of descriptions.
_MAX_COLUMN_LENGTH, _MIN_TEXT_LENGTH = 200_000_000, 100
# Character n-grams match inflections, compounds and text without spaces. On long text they cost much and add little.
_MAX_MEAN_LENGTH_FOR_NGRAMS, _MAX_NGRAM_COUNT, _NGRAM_LENGTH = 80, 20_000_000, 4
_HASH_COUNT = 2**22
_QUANTILE_COUNT = 8
_MAX_VECTOR_WIDTH, _SAMPLE_SIZE = 128, 20_000


def encode_columns(catalog: ItemCatalog, catalog_indices: np.ndarray) -> dict[str, FeatureMatrix]:
    """Encodes the items `catalog_indices` (`[item_count]`, -1 for an item that the catalogue lacks).

    Returns:
        The features by column name. A column in which no two items have anything in common is left out.
    """
    matrices = {}
    for name, column in catalog.columns.items():
        values = column.values[catalog_indices]
        values[catalog_indices < 0] = "" if column.kind in STRING_KINDS else np.nan
        if not _find_present_values(CatalogColumn(column.kind, values)).any():
            continue
        encoders = {"text": _encode_text, "category": _encode_labels, "vector": _encode_vectors}
        matrix = encoders.get(column.kind, _encode_numbers)(values)
        if matrix.shape[1]:
            matrices[name] = matrix
    return matrices


def count_catalog_coverage(catalog: ItemCatalog, known_ids: Vocabulary) -> dict[str, int]:
    """Counts the items that only one of `catalog` and `known_ids` has, and the catalogue's incomplete rows."""
    is_described = np.logical_or.reduce([_find_present_values(column) for column in catalog.columns.values()])
    return {
        "new": int(np.sum(known_ids.get_indices(catalog.item_ids.ids) < 0)),
        "absent_from_catalog": int(np.sum(catalog.item_ids.get_indices(known_ids.ids) < 0)),
        "without_description": len(catalog) - int(np.sum(is_described)),
        "repeated_id": catalog.dropped_row_counts.get("repeated_item", 0),
    }


def _find_present_values(column: CatalogColumn) -> np.ndarray:
    """Returns bool `[item_count]`: whether each item has a value in `column`."""
    if column.kind in STRING_KINDS:
        return column.values != ""
    return np.isfinite(column.values[:, 0] if column.kind == "vector" else column.values)


def _encode_text(values: np.ndarray) -> scipy.sparse.csr_array:
    max_length = max(_MAX_COLUMN_LENGTH // len(values), _MIN_TEXT_LENGTH)
    texts = [f" {value[:max_length]} " if value else "" for value in values]
    words = _compute_tfidf(texts, token_pattern=r"\w+")
    total_length = sum(map(len, texts))
    if total_length > min(_MAX_MEAN_LENGTH_FOR_NGRAMS * sum(map(bool, texts)), _MAX_NGRAM_COUNT):
        return words
    ngrams = _compute_tfidf(texts, analyzer="char", ngram_range=(_NGRAM_LENGTH, _NGRAM_LENGTH))
    return scipy.sparse.hstack([words, ngrams], format="csr") * np.float32(0.5**0.5)


def _encode_labels(values: np.ndarray) -> scipy.sparse.csr_array:
    return _compute_tfidf(
        values.tolist(),
        analyzer=lambda value: {label.strip().casefold() for label in value.split(LABEL_SEPARATOR)} - {""},
    )


def _compute_tfidf(texts: list[str], **tokenization: object) -> scipy.sparse.csr_array:
    """A token of only one item counts towards that item's norm, but gets no column."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    vectorizer = HashingVectorizer(
        n_features=_HASH_COUNT, alternate_sign=False, norm=None, dtype=np.float32, **tokenization
    )
    counts = vectorizer.transform(texts)
    item_counts = np.bincount(counts.indices, minlength=1)
    tokens = np.flatnonzero(item_counts)
    if not len(tokens):
        return scipy.sparse.csr_array((len(texts), 0), dtype=np.float32)
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, tokens])
    return scipy.sparse.csr_array(weights[:, item_counts[tokens] > 1], dtype=np.float32)


def _encode_numbers(values: np.ndarray) -> np.ndarray:
    """Interpolates between adjacent quantiles, so that neither the unit nor an outlier matters."""
    is_present = np.isfinite(values)
    knots = np.unique(np.quantile(values[is_present], np.linspace(0, 1, _QUANTILE_COUNT), method="nearest"))
    if len(knots) < 2:
        return np.zeros((len(values), 0), np.float32)
    positions = np.where(is_present, np.interp(values, knots, np.arange(len(knots))), -1).astype(np.float32)
    return normalize_rows(np.maximum(1 - np.abs(positions[:, None] - np.arange(len(knots), dtype=np.float32)), 0))


def _encode_vectors(values: np.ndarray) -> np.ndarray:
    """Subtracts the mean in place, because many encoders give all their vectors a large common component."""
    is_present = np.isfinite(values[:, 0])
    sample = values[np.flatnonzero(is_present)[:: -(-int(is_present.sum()) // _SAMPLE_SIZE)]]
    mean = sample.mean(axis=0)
    values -= mean
    values[~is_present] = 0
    if values.shape[1] > _MAX_VECTOR_WIDTH:
        sample -= mean
        values = values @ np.linalg.eigh(sample.T @ sample)[1][:, -_MAX_VECTOR_WIDTH:]
    return normalize_rows(values)
