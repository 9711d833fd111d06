"""The named data sets: where each is published, and how it gets into the data directory."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xsimgcl_tf.data.download import RemoteFile, compute_blob_id, download_files, stage_files
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_pairs
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

NAMES = ("yelp2018", "kindle", "ifashion", "electronics", "gowalla")

_SELFREC = "https://raw.githubusercontent.com/Coder-Yu/SELFRec/5b0229423cb1c727e85a704d63e460368c8b9dde/dataset"
_LIGHTGCN = "https://raw.githubusercontent.com/kuandeng/LightGCN/b067ec05f16a24e0e1efe63cd82385f0c469af20/Data"
PUBLISHED_SPLITS = {
    "yelp2018": {
        "train": RemoteFile(f"{_SELFREC}/yelp2018/train.txt", "d9b5cf6e05eded7f4b79c3517f900c6cc618e80f"),
        "test": RemoteFile(f"{_SELFREC}/yelp2018/test.txt", "64c294293f5282c16047188d1b6411532018cd87"),
    },
    "kindle": {
        "train": RemoteFile(f"{_SELFREC}/amazon-kindle/train.txt", "a17f30ffe8ffe1a51f05f01ee77dda0b3974400e"),
        "test": RemoteFile(f"{_SELFREC}/amazon-kindle/test.txt", "1239dedec9e7720242b6715f5f3047e9ed29967c"),
    },
    "ifashion": {
        "train": RemoteFile(f"{_SELFREC}/iFashion/train.txt", "fd0f6111cbe92b16d3d6655daba0dcb158374925"),
        "test": RemoteFile(f"{_SELFREC}/iFashion/test.txt", "b71342d12a5b40bbf7a11a572d286ec8bd0dcab2"),
    },
    "gowalla": {
        "train": RemoteFile(f"{_LIGHTGCN}/gowalla/train.txt", "a27782bd7a1d4d0744148dc0460ea94da74763f2"),
        "test": RemoteFile(f"{_LIGHTGCN}/gowalla/test.txt", "9ed5af4b5d21511f33740b4e22e3852f45671800"),
    },
}

REVIEWS_URL = "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/categoryFilesSmall/Electronics_5.json.gz"
_REVIEWS_FILE_NAME = "Electronics_5.json.gz"
_PAPER_ELECTRONICS_COUNTS = {"users": 719_376, "items": 159_364, "interactions": 5_460_975}


def fetch_split_files(name: str, data_directory: Path) -> dict[str, Path]:
    """Returns the file of each split, after downloading missing ones. Existing files are used as they are.

    Raises:
        InputError: A download fails, or only one file of a user's own split exists.
    """
    directory = data_directory / name
    paths = {split: directory / f"{split}.txt" for split in ("train", "test")}
    missing_splits = [split for split, path in paths.items() if not path.exists()]
    if not missing_splits:
        return paths
    published = PUBLISHED_SPLITS.get(name)
    for split in paths.keys() - missing_splits:
        # Half of a user's own split must not be completed with half of another.
        if published is None or compute_blob_id(paths[split]) != published[split].blob_id:
            raise InputError(
                f"{paths[missing_splits[0]]} is missing. Add the one that belongs with {paths[split].name}, "
                f"or move {paths[split].name} away to get the standard files."
            )
    if published is None:
        _derive_electronics(directory)
    else:
        download_files(directory, {paths[split].name: published[split] for split in missing_splits})
    return paths


def log_electronics_counts(statistics: Mapping[str, Any]) -> None:
    """Logs the counts beside the paper's, since the paper's own files are not published with its code."""
    counts = ", ".join(f"{statistics[key]:,} {key} (the paper: {n:,})" for key, n in _PAPER_ELECTRONICS_COUNTS.items())
    _logger.info("Electronics has %s. Scores compare with the paper's only on the authors' own split.", counts)


def _derive_electronics(directory: Path) -> None:
    """Writes Amazon's 5-core reviews that have at least four stars, of which a seeded fifth are the test pairs."""
    reviews_path = directory / _REVIEWS_FILE_NAME
    if not reviews_path.exists():
        download_files(directory, {reviews_path.name: RemoteFile(REVIEWS_URL)})
    with stage_files(directory) as staging_directory:
        _logger.info("Deriving train.txt and test.txt from %s.", reviews_path)
        columns = {
            "user_column": "reviewerID",
            "item_column": "asin",
            "rating_column": "overall",
            "time_column": "none",
        }
        positives = Interactions.from_file(reviews_path, **columns, min_rating=4, detect_dislikes=False)
        for name, pairs in zip(("train.txt", "test.txt"), hold_out_pairs(positives, 0.2, seed=0), strict=True):
            id_pairs = zip(pairs.user_ids.ids[pairs.user_indices], pairs.item_ids.ids[pairs.item_indices], strict=True)
            with (staging_directory / name).open("w", encoding="utf-8") as file:
                file.writelines(f"{user_id} {item_id} 1\n" for user_id, item_id in id_pairs)
