import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.training.early_stopping import StoppingRule, is_stalled
from xsimgcl_tf.training.history import find_best_epoch


def simulate_search(rule, get_score, get_losses=lambda epoch: {"loss": 1 / epoch}):
    """Returns the best epoch and the history, for made-up curves."""
    history = []
    for epoch in range(1, rule.max_epochs + 1):
        history.append({"epoch": epoch, **get_losses(epoch)})
        if epoch % rule.validation_interval == 0 or epoch == rule.max_epochs:
            history[-1] |= {"valid_recall@20": get_score(epoch), "valid_ndcg@20": 0}
        if rule.should_stop(history):
            break
    return find_best_epoch(history), history


@given(st.integers(5, 1000))
def test_default_rule_outlasts_a_short_dip_on_data_of_any_size(steps_per_epoch):
    def get_score(epoch):
        step = epoch * steps_per_epoch
        return 0.06 - step * 1e-6 if step < 3000 else 0.08 - abs(step - 6000) * 1e-6

    best_epoch, history = simulate_search(StoppingRule.from_settings(Settings(), steps_per_epoch), get_score)
    assert best_epoch * steps_per_epoch == pytest.approx(6000, abs=max(steps_per_epoch, 25))
    assert len(history) * steps_per_epoch < 10_000


@pytest.mark.parametrize(("name", "stall_length"), [("bpr", 30), ("bpr", 100), ("loss", 30)])
def test_default_rule_outlasts_a_long_stall(name, stall_length):
    def get_progress(epoch):
        return 1 / (1 + math.exp(5 - 5 * epoch / stall_length))

    def get_score(epoch):
        return 0.18 if epoch == 1 else 0.13 + 0.15 * get_progress(epoch) - 0.01 * epoch / stall_length

    def get_losses(epoch):
        return {"loss": 1.0, name: math.log(2) - 0.5 * get_progress(epoch)}

    best_epoch, history = simulate_search(StoppingRule.from_settings(Settings(), 400), get_score, get_losses)
    assert stall_length < best_epoch < len(history) < 3 * stall_length
    assert all(is_stalled(history[:epoch]) for epoch in range(stall_length // 2, stall_length))
    assert not is_stalled(history)


def test_loss_that_stays_near_its_start_is_not_a_stall():
    rule = StoppingRule.from_settings(Settings(), 400)
    _, history = simulate_search(rule, lambda epoch: 0.1, lambda epoch: {"loss": 1.0, "bpr": 0.68})
    assert len(history) == rule.min_epochs


def test_high_bpr_of_hard_negatives_is_not_a_stall():
    def get_losses(epoch):
        return dict.fromkeys(("loss", "bpr"), 0.56 + 0.14 * math.exp(-epoch / 16))

    rule = StoppingRule.from_settings(Settings(learning_rate=0.025), 133)
    best_epoch, history = simulate_search(rule, lambda epoch: -abs(epoch - 9), get_losses)
    assert (best_epoch, len(history)) == (9, 11)


def test_explicit_patience_and_max_epochs_apply():
    for settings, get_score, expected_best in (
        (Settings(patience=3), lambda epoch: -abs(epoch - 4), 4),
        (Settings(max_epochs=7), lambda epoch: epoch, 7),
    ):
        best_epoch, history = simulate_search(StoppingRule.from_settings(settings, 100), get_score)
        assert (best_epoch, len(history)) == (expected_best, 7)


def test_noise_in_a_converged_loss_is_not_a_stall():
    rng, rule = np.random.default_rng(0), StoppingRule.from_settings(Settings(), 2)
    _, history = simulate_search(rule, lambda epoch: 0.1, lambda epoch: {"loss": rng.normal(1, 0.03)})
    assert len(history) < rule.min_epochs + rule.wait_epochs


def test_softmax_search_ends_when_the_score_only_rises_slowly():
    def count_epochs(ranking_loss):
        rule = StoppingRule.from_settings(Settings(learning_rate=0.04, ranking_loss=ranking_loss), 25)
        return len(simulate_search(rule, lambda epoch: min(epoch, 6) + min(epoch, 30) / 100)[1])

    assert count_epochs("softmax") == 8
    assert count_epochs("bpr") > 30
