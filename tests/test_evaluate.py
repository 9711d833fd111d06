import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import run_command
from tests.timed_logs import build_cluster_model, build_log, sample_rows
from xsimgcl_tf import Recommender
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.errors import InputError, UsageError
from xsimgcl_tf.evaluate import WORSE_EXIT_CODE, EvaluationFlags, evaluate_run
from xsimgcl_tf.ranking.later_evaluation import build_later_split, evaluate_on_later_events
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.ranking.stored_lists import read_stored_lists

_ROWS = sample_rows(repeat=2)
_CUT = 6750


def write_log(path, rows):
    path.write_text("shopper,thing,when\n" + "".join(f"u{user},i{item},{time}\n" for user, item, time in rows))
    return str(path)


def write_lists(path, lists):
    path.write_text("user_id,item_id\n" + "".join(f"{user},{item}\n" for user, items in lists for item in items))
    return str(path)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate")


@pytest.fixture(scope="module")
def recommender(directory):
    """The default recipe, on the events before `later.csv` and with no test of its own."""
    write_log(directory / "later.csv", _ROWS[_CUT:])
    columns = {"user_column": "shopper", "item_column": "thing", "time_column": "when"}
    source = write_log(directory / "earlier.csv", _ROWS[:_CUT])
    return Recommender(max_epochs=20, test_share=0).fit(source, output_dir=directory / "run", progress=False, **columns)


@pytest.fixture
def evaluate(recommender, directory):
    defaults = {"run_dir": str(directory / "run"), "test": str(directory / "later.csv")}
    return lambda **flags: evaluate_run(EvaluationFlags(**defaults | flags), {})


@pytest.mark.parametrize("include_seen", [False, True])
def test_default_recipe_beats_the_baselines_and_its_lists_score_the_same_from_a_file(
    recommender, evaluate, tmp_path, include_seen
):
    lists, suffix = (
        recommender.recommend(recommender.ranker.user_ids.ids, 20, include_seen=include_seen),
        "_including_seen" * include_seen,
    )
    path = write_lists(tmp_path / "lists.csv", zip(lists.query_ids, lists.item_ids, strict=True))
    result = evaluate(include_seen=include_seen, reference_recommendations=path, tolerance=0)
    assert result[f"comparison{suffix}"]["outcome"] == "better"
    assert result[f"test{suffix}"] == result[f"reference{suffix}"]
    assert result["reference_verdict"].endswith("no worse than the reference (the same score for every user).")


def test_events_that_the_run_was_trained_on_are_not_scored(evaluate, directory, tmp_path):
    whole_log = write_log(tmp_path / "all.csv", _ROWS)
    assert evaluate(test=whole_log, include_seen=True) == evaluate(include_seen=True)
    with pytest.raises(InputError, match=r"trained on every event of --test\. Give events from after 2020-12-12"):
        evaluate(test=str(directory / "earlier.csv"))


def test_command_exits_with_4_if_the_lists_are_worse(recommender, directory, tmp_path):
    path = write_lists(tmp_path / "lists.csv", [(f"u{n}", ["i1"]) for n in range(50)])
    flags = "--run_dir=run", "--test=later.csv", f"--recommendations={path}", "--reference_run_dir=run", "--json"
    process = run_command("evaluate", *flags, cwd=directory)
    assert process.returncode == WORSE_EXIT_CODE, process.stderr
    assert json.loads(process.stdout)["reference_verdict"].startswith("By NDCG@20, that is worse than the reference (-")
    assert "have no list, and score 0" in process.stderr


def test_tolerance_sets_the_loss_that_is_accepted(directory, evaluate, tmp_path):
    path = write_lists(tmp_path / "lists.csv", [(f"u{n}", [f"i{m}" for m in range(n % 5, 200, 5)]) for n in range(300)])
    results = [
        evaluate(recommendations=path, reference_run_dir=str(directory / "run"), tolerance=share)
        for share in (0.1, 0.95)
    ]
    assert [result["is_worse"] for result in results] == [True, False]


def test_two_rankers_are_scored_on_the_same_pairs_whatever_each_was_trained_on():
    settings = RankingSettings(scorer_weights={"user_cosine": 5.0, "buyers": 1.0})
    whole, part = build_log(_ROWS[:_CUT]), build_log([row for row in _ROWS[:_CUT] if row[0] < 30])
    rankers = [build_ranker(build_cluster_model(log), settings) for log in (part, whole)]
    split = build_later_split(part.merge(whole), build_log(_ROWS[_CUT:]))
    result = evaluate_on_later_events(split, *rankers, (20,), False)
    assert result["reference_comparison"]["outcome"] == "worse"
    assert result["reference"] == evaluate_on_later_events(split, rankers[1], None, (20,), False)["test"]


def test_file_of_lists_is_sorted_by_rank_without_duplicates_or_seen_items(tmp_path):
    columns = {"rank": [4, 1, 2, 3], "item_id": ["i2", "i0", "'i1", "'i1"], "user_id": ["u0"] * 4}
    pq.write_table(pa.table(columns), tmp_path / "lists.parquet")
    split = build_later_split(build_log([(0, 0, 1), (1, 1, 2), (1, 2, 3)]), build_log([(0, 2, 4)]))
    result = evaluate_on_later_events(split, read_stored_lists(str(tmp_path / "lists.parquet")), None, (20,), False)
    assert result["test"]["ndcg@20"] == pytest.approx(1 / np.log2(3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("customer,product\nu1,i1\n", "must have the columns user_id, item_id"),
        ("user_id,item_id\n", "has no rows"),
        ("user_id,item_id\nu1,i1\nu2,\n", "Row 2 of"),
        ("user_id,item_id,rank\nu1,i1,first\n", "cannot be read as a file of lists"),
        ("user_id,item_id\nnobody,i1\n", "has none of the"),
    ],
)
def test_bad_file_of_lists_is_refused(evaluate, tmp_path, text, message):
    (tmp_path / "lists.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate(recommendations=str(tmp_path / "lists.csv"))


def test_unknown_ids_and_incomplete_flags_are_refused(evaluate, tmp_path):
    with pytest.raises(InputError, match="1 have an unknown user"):
        evaluate(test=write_log(tmp_path / "other.csv", [(999, 1, 1_700_000_000)]))
    with pytest.raises(UsageError, match="--tolerance needs"):
        evaluate(tolerance=0.1)
