import duckdb
import pytest

from xsimgcl_tf.data.interactions import Interactions


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="input.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def build_parquet(tmp_path_factory):
    def build_parquet(query):
        path = tmp_path_factory.mktemp("parquet") / "result.parquet"
        duckdb.sql(query).write_parquet(str(path))
        return path.read_bytes()

    return build_parquet


@pytest.fixture(scope="session")
def format_pairs():
    """Formats the positive pairs as text such as "1>10 2>10", followed by the disliked pairs, such as "2!11"."""

    def format_pairs(interactions):
        user_ids, item_ids = interactions.user_ids.ids, interactions.item_ids.ids
        matrices = {">": interactions.matrix, "!": interactions.seen_matrix - interactions.matrix}
        return " ".join(
            f"{user_ids[user_index]}{symbol}{item_ids[item_index]}"
            for symbol, matrix in matrices.items()
            for user_index, item_index in zip(*matrix.nonzero(), strict=True)
        )

    return format_pairs


@pytest.fixture
def read_content(write_file):
    return lambda content, **options: Interactions.from_file(write_file(content), **options)


@pytest.fixture
def read_pairs(read_content, format_pairs):
    return lambda content, **options: format_pairs(read_content(content, **options))
