import numpy as np
import pytest

from tests.studies.fake_runs import make_run, make_seeds
from xsimgcl_tf.studies import figure_data, figures
from xsimgcl_tf.studies.runs import group_runs


def test_best_score_curve_counts_every_search_and_not_the_refit():
    def make_row(phase, epoch, score=None, **times):
        scores = {} if score is None else {"valid_recall@20": score}
        return {"phase": phase, "epoch": epoch, "train_seconds": 2, **scores, **times}

    metrics = {
        "history": [
            *(make_row("search", 1, 0.2, setup_seconds=1), make_row("search", 2, 0.1)),
            *(make_row("search-2", 1, setup_seconds=3), make_row("search-2", 2, 0.3), make_row("final", 1)),
        ],
        "searches": [
            {"phase": "search", "best_epoch": 1, "valid": {"recall@20": 0.2}, "kept": True},
            {"phase": "search-2", "best_epoch": 2, "valid": {"recall@20": 0.4}, "kept": True},
        ],
    }
    assert np.array(figure_data.get_best_score_curve(metrics)).tolist() == [[3, 5, 10, 12], [0.2, 0.2, 0.2, 0.4]]
    assert np.array(figure_data.get_epoch_curve(metrics, "valid_recall@20")).tolist() == [[2], [0.3]]


def test_a_curve_is_the_mean_over_seeds_with_a_band_of_one_standard_deviation():
    runs = make_seeds(0.1, 0.2, 0.3)
    for seed, run in enumerate(runs):
        run.metrics["history"] = [{"phase": "final", "epoch": epoch, "loss": epoch + seed} for epoch in (1, 2)]
    axes = figures.draw_curves(figure_data.compute_epoch_rows(group_runs(runs)[0], "loss"), "epoch", "loss").axes[0]
    [line], [band] = axes.lines, axes.collections
    assert line.get_xydata().tolist() == [[1, 2], [2, 3]]
    assert set(map(tuple, band.get_paths()[0].vertices.tolist())) == {(1, 1), (1, 3), (2, 2), (2, 4)}


def test_a_heat_map_has_each_mean_in_its_cell():
    runs = [
        make_run(0.25, contrast_weight=0.5, noise_radius=0.1),
        *make_seeds(0.5, 1.0, contrast_weight=0.05, noise_radius=0.2),
        make_run(0.125, contrast_weight=0.05, noise_radius=0.1),
    ]
    names = ("contrast_weight", "noise_radius")
    axes = figures.draw_heat_map(figure_data.compute_grid_rows(group_runs(runs)[0], names), *names).axes[0]
    assert axes.images[0].get_array().tolist() == [[0.125, 0.75], [0.25, None]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.05", "0.5"]


@pytest.mark.parametrize(
    ("epochs", "converged", "expected_labels"),
    [(None, None, ["3.0"]), (7, True, ["3.0", "7", "20"]), (7, False, ["3.0", "≥7", "≥20"])],
)
def test_timing_figure_names_the_recipe_and_marks_unconverged_searches(epochs, converged, expected_labels):
    row = {"dataset": "demo", "made_up": True, "model": "xsimgcl", "recipe": "fast", "step_ms": 3.0}
    figure = figures.draw_timing_bars(
        [row | {"epochs": epochs, "converged": converged, "total_seconds": epochs and 20.0}]
    )
    assert [axes.texts[0].get_text() for axes in figure.axes] == expected_labels
    assert [text.get_text() for text in figure.legends[0].texts] == ["xsimgcl recipe=fast"]
