import contextlib
import sqlite3

import duckdb
import pytest

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.readers import databases
from xsimgcl_tf.errors import InputError

ORDERS = """
    CREATE TABLE "my orders" (user_id INTEGER, item_id TEXT, quantity REAL, order_date DATE);
    INSERT INTO "my orders" VALUES
        (1, '007', 2, '1970-01-02'), (NULL, 'a', 1, '1970-01-03'), (2, 'a "b"', -1, '1970-01-04');
"""
USERS = "CREATE TABLE users (id INTEGER, name TEXT); INSERT INTO users VALUES (1, 'ann');"


@pytest.fixture(params=["sqlite", "duckdb"])
def create_database(request, tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "_BATCH_ROW_COUNT", 2)

    def create_database(script):
        path = tmp_path / "it's #1?.db"
        if request.param == "sqlite":
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.executescript(script)
        else:
            with duckdb.connect(tmp_path / "source.db") as database:
                database.execute(script)
            path = (tmp_path / "source.db").rename(tmp_path / "it's #1.db")
        return path

    return create_database


def test_only_table_is_read_without_flags(create_database, format_pairs):
    interactions = Interactions.from_file(create_database(ORDERS))
    assert format_pairs(interactions) == '1>007 2!a "b"'
    assert interactions.events.timestamps.tolist() == [86400, 3 * 86400]


def test_table_flag_takes_a_name_or_a_query(create_database, format_pairs):
    path = create_database(ORDERS + USERS)
    with pytest.raises(InputError, match=r"2 tables. Give --table.*'my orders', 'users'"):
        Interactions.from_file(path)
    assert len(Interactions.from_file(path, table="My Orders")) == 1
    query = 'SELECT name AS user, item_id FROM "my orders" JOIN users ON id = user_id;'
    assert format_pairs(Interactions.from_file(path, table=query)) == "ann>007"


@pytest.mark.parametrize(
    "table", ["absent", "SELECT absent FROM users", "SELECT 1; DROP TABLE users", "DROP TABLE users"]
)
def test_invalid_table_is_refused_and_the_file_is_unchanged(create_database, table):
    path = create_database(ORDERS + USERS)
    content = path.read_bytes()
    with pytest.raises(InputError, match="--table"):
        Interactions.from_file(path, table=table)
    assert path.read_bytes() == content


def test_sqlite_values_of_any_type_are_ids(tmp_path, format_pairs):
    with contextlib.closing(sqlite3.connect(tmp_path / "mixed.db")) as database:
        database.executescript(
            "CREATE TABLE t (user, item); INSERT INTO t VALUES (9007199254740993, x'ff00'), (7.0, 'a')"
        )
    assert format_pairs(Interactions.from_file(tmp_path / "mixed.db")) == "7>a 9007199254740993>ff00"
    with pytest.raises(InputError, match="no interactions"):
        Interactions.from_file(tmp_path / "mixed.db", table="SELECT * FROM t WHERE 0")


@pytest.mark.parametrize("suffix", ["", "WITHOUT ROWID"])
def test_sqlite_batches_cover_sparse_primary_keys(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(databases, "_BATCH_ROW_COUNT", 2)
    user_ids = [-5, 0, 1, 10**9, 2**63 - 1]
    with contextlib.closing(sqlite3.connect(tmp_path / "sparse.db")) as database, database:
        database.execute(f"CREATE TABLE t (user INTEGER PRIMARY KEY, item) {suffix}")
        database.executemany("INSERT INTO t VALUES (?, 1)", zip(user_ids))
    events = Interactions.from_file(tmp_path / "sparse.db").events
    assert events.user_ids.ids[events.user_indices].tolist() == list(map(str, user_ids))


def test_duckdb_view_cannot_read_another_file(write_file, tmp_path):
    other_path = write_file("user,item\n1,10\n")
    with duckdb.connect(tmp_path / "views.db") as database:
        database.execute(f"CREATE VIEW orders AS FROM read_csv('{other_path}')")
    with pytest.raises(InputError, match="disabled by configuration"):
        Interactions.from_file(tmp_path / "views.db")
