import numpy as np
import pytest

from routebench_dataset.episodes.verify import leak_auc, margin


def test_a_planted_leak_is_found_and_noise_is_not():
    rng = np.random.default_rng(0)
    regimes = np.tile(["a", "b"], 4000)
    noise = rng.normal(size=(8000, 3))
    assert leak_auc(noise, regimes) == pytest.approx(0.5, abs=0.03)
    # Normals one standard deviation apart have an AUC of 0.76.
    assert leak_auc(noise + np.outer(regimes == "a", [1, 0, 0]), regimes) == pytest.approx(0.76, abs=0.02)
    assert leak_auc(noise * np.where(regimes == "a", 1.5, 1)[:, None], regimes) > 0.7


def test_the_margin_is_against_the_best_other_solver():
    moments = np.tile([0, 1, 0.04, 0.09, 1], (10, 1))
    assert margin(moments, ("a", "b", "c"), "a")["margin"] == pytest.approx(50)
    assert margin(moments, ("a", "b", "c"), "c")["margin"] == pytest.approx(-80)
