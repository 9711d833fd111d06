import subprocess
import sys

from xsimgcl_tf.summary import format_score_summary, format_verdict

_RUN = {
    "model": "xsimgcl",
    "data": {"name": "demo", "made_up": True, "users": 1000, "items": 800, "interactions": 25_000},
}


def split_lines(text):
    return [line.split() for line in text.splitlines()]


def test_format_1_metrics_are_printed_without_intervals():
    metrics = _RUN | {"test": {"recall@20": 0.5, "mrr@20": 0.1}, "most_popular": {"recall@20": 0.25, "mrr@20": 0.1}}
    summary = format_score_summary(
        metrics | {"chosen": {"layers": 2, "scorer_weights": {"buyers": 1}}, "best_epoch": 3}
    )
    assert summary.startswith("demo (made-up data): 1,000 users, 800 items, 25,000 pairs\n")
    assert "Chosen on validation: --layers=2 --epochs=3, and the scorer weights" in summary
    assert split_lines(summary)[-2:] == [["xsimgcl", "0.5000"], ["best", "sellers", "0.2500"]]


def test_untested_run_says_so():
    assert format_score_summary(_RUN).endswith("\nNot tested.")


def test_verdict_names_each_tasks_best_baseline():
    def build_comparison(name, gain, outcome):
        return {"best_baseline": name, "metric": "ndcg@20", "gain": gain, "margin": 0.01, "outcome": outcome}

    metrics = {
        "baselines": {"best_sellers": {"ndcg@20": 0.2}},
        "comparison": build_comparison("best_sellers", -0.05, "worse"),
        "baselines_including_seen": {"buy_again": {"ndcg@20": 0.0}},
        "comparison_including_seen": build_comparison("buy_again", 0.1, "better"),
    }
    assert format_verdict(metrics) == (
        "By NDCG@20, the model loses to best sellers on new items (-25.0% ± 5.0%) "
        "and beats buy again with repeats (+0.1000 ± 0.0100)."
    )


def test_summary_and_the_evaluate_command_import_no_tensorflow():
    code = "import sys, xsimgcl_tf.summary, xsimgcl_tf.evaluate; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
