"""The `recommend` and `export` commands."""

import csv
import io
import json

import pyarrow.parquet as pq
import pytest

from tests.support import run_command
from xsimgcl_tf import Recommender, command, export, recommend
from xsimgcl_tf.errors import InputError


@pytest.fixture
def call_main(monkeypatch, capsys, fitted_recommender, tmp_path):
    """Runs a command in this process, which saves starting TensorFlow, and returns what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "start_tensorflow", lambda: None)
    monkeypatch.setattr(command, "print_result", lambda content, _: print(json.dumps(content)))

    def call(module, **flags):
        flags = {"run_dir": str(fitted_recommender.output_directory)} | flags
        monkeypatch.setattr(
            command,
            "get_explicit_flags",
            lambda each: {name: flags[name] for name in flags.keys() & each.model_fields.keys()},
        )
        module.main()
        return capsys.readouterr().out

    return call


def group_item_ids(text, key="user_id"):
    lists = {}
    for row in csv.DictReader(io.StringIO(text, newline="")):
        lists.setdefault(row[key], []).append(row["item_id"])
    return lists


def test_ids_and_names_stay_text_on_a_console_that_is_not_utf8(tmp_path):
    pairs = (["Lee, A.", "Lee, A.", "@bob", "@bob"], ["007", "書", "007", "a\r=1+1"])
    Recommender("mf", epochs=1, test_share=0).fit(pairs, output_dir=tmp_path / "run", progress=False)
    (tmp_path / "items.csv").write_text("item,name\n書,=SUM(A1)\n", encoding="utf-8")
    flags = "--run_dir=run", "--item_metadata=items.csv", '--users=@bob,"Lee, A."'
    result = run_command("recommend", *flags, cwd=tmp_path, PYTHONIOENCODING="ascii", LC_ALL="C")
    assert [row[:3] + row[4:] for row in csv.reader(io.StringIO(result.stdout))] == [
        ["user_id", "rank", "item_id", "known", "item_name"],
        ["'@bob", "1", "書", "true", "'=SUM(A1)"],
        ["Lee, A.", "1", "a\n=1+1", "true", ""],  # The test's pipe translates the carriage return.
    ], result.stderr


def test_each_kind_of_query_equals_the_api(call_main, fitted_recommender, tmp_path):
    (tmp_path / "users.txt").write_text("\ufeffu1\r\n\r\nnobody\r\n", encoding="utf-8")
    (tmp_path / "included.txt").write_text("".join(f"i{n}\n" for n in range(0, 300, 3)))
    (tmp_path / "excluded.txt").write_text("".join(f"i{n}\n" for n in range(0, 200, 2)))
    flags = {"k": 4, "include_items": "included.txt", "exclude_items": "excluded.txt"}
    options = {"k": 4, "include_items": [f"i{n}" for n in range(3, 200, 6)]}
    model = fitted_recommender
    for query, key, expected in (
        ({}, "user_id", model.recommend(model.user_embeddings.ids, **options)),
        ({"users_file": "users.txt"}, "user_id", model.recommend(["u1", "nobody"], **options)),
        (
            {"users": "u1", "history": "i3,i8", "include_seen": True},
            "user_id",
            model.recommend(["u1"], histories=[["i3", "i8"]], include_seen=True, **options),
        ),
        ({"history": "i3,i8"}, "user_id", model.recommend_from_history([["i3", "i8"]], **options)),
        ({"similar_to": "i3,i8"}, "similar_to", model.similar_items(["i3", "i8"], **options)),
    ):
        assert list(group_item_ids(call_main(recommend, **flags, **query), key).values()) == expected.item_ids.tolist()


def test_recent_events_extend_histories_and_exclude_dislikes(call_main, fitted_recommender, tmp_path):
    first, second, third = fitted_recommender.recommend(["u1"], 3).item_ids[0]
    rows = f"u1,{first},1,1700000002\nu1,{second},-1,1700000003\nnew,i8,1,1700000005\nnew,i3,1,1700000004\n"
    (tmp_path / "events.csv").write_text("user,item,quantity,time\n" + rows)
    (tmp_path / "excluded.txt").write_text(third)
    lists = group_item_ids(call_main(recommend, recent_events="events.csv", exclude_items="excluded.txt"))
    expected = fitted_recommender.recommend(
        ["u1", "u2", "new"], histories=[[first], [], ["i3", "i8"]], exclude_items=[[second, third], [third], [third]]
    )
    assert len(lists) == 101
    assert [lists[user_id] for user_id in expected.query_ids] == expected.item_ids.tolist()


def test_parquet_output_has_explanations_and_may_be_empty(call_main, fitted_recommender, tmp_path):
    call_main(recommend, users="u1,u2", explain=True, output="lists.parquet")
    expected = fitted_recommender.recommend(["u1", "u2"], explain=True).to_columns()
    assert pq.read_table(tmp_path / "lists.parquet").to_pydict() == {
        name: column.tolist() for name, column in expected.items()
    }
    (tmp_path / "empty.txt").touch()
    call_main(recommend, include_items="empty.txt", output="lists.parquet")
    assert pq.read_table(tmp_path / "lists.parquet").shape == (0, 5)


def test_export_writes_each_destination(call_main, tmp_path):
    paths = json.loads(call_main(export, model_base_path="models", vectors="vectors", projector="logs", public=True))
    assert paths == {"model_base_path": "models/1", "vectors": "vectors", "projector": "logs"}
    assert (tmp_path / "models/1/saved_model.pb").exists() and (tmp_path / "logs/items.tsv").exists()
    assert [path.name for path in (tmp_path / "vectors").iterdir()] == ["items.parquet"]


@pytest.mark.parametrize(
    ("module", "flags", "message"),
    [
        (recommend, {"run_dir": ""}, "as --run_dir"),
        (recommend, {"users": "mine.csv"}, "Give it as --users_file"),
        (recommend, {"users": "u1", "similar_to": "i1"}, "only one of"),
        (recommend, {"users": "u1,u2", "history": "i1"}, "--recent_events"),
        (recommend, {"include_items": "missing.txt"}, "cannot be read"),
        (recommend, {"item_filter": "stock > 0"}, "needs a catalogue"),
        (recommend, {"output": "lists.xlsx"}, "must end in"),
        (recommend, {"output": "mine.csv"}, "was not replaced"),
        (export, {}, "at least one of"),
        (export, {"vectors": "out", "projector": "./out"}, "same destination"),
        (export, {"vectors": "out", "saved_model": "mine.csv"}, "was not replaced"),
    ],
)
def test_invalid_flags_are_refused_before_anything_is_written(call_main, capsys, tmp_path, module, flags, message):
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(InputError, match=message):
        call_main(module, **flags)
    assert not capsys.readouterr().out
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
