import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import homogeneity_score
from sklearn.metrics.cluster import contingency_matrix

from routebench_dataset.errors import InputError
from routebench_dataset.scoring.routing import score_experts

ROUTES = ["ridge", "lasso", "ridge", "huber", "ridge", "knn"]


def test_a_layer_that_follows_the_route_and_one_that_ignores_it():
    chosen = np.array([[0, 1, 0, 2, 0, 3], [2] * 6]).T[..., None]
    scores = score_experts(chosen, ROUTES)
    assert scores["layers"] == [
        pytest.approx({"expert_purity": 100, "expert_mi": 1, "experts_used": 4}),
        pytest.approx({"expert_purity": 50, "expert_mi": 0, "experts_used": 1}),
    ]
    assert (scores["expert_purity"], scores["expert_mi"], scores["chance_purity"]) == pytest.approx(
        (75, 0.5, 50)
    )


@given(st.integers(0, 2**32), st.integers(1, 2))
def test_agrees_with_scikit_learn(seed, top_k):
    routes = ROUTES * 5
    chosen = np.random.default_rng(seed).random((30, 1, 4)).argsort()[..., :top_k]
    assignments = np.repeat(routes, top_k), chosen.ravel()
    scores = score_experts(chosen, routes)
    assert scores["expert_mi"] == pytest.approx(homogeneity_score(*assignments), abs=1e-9)
    assert scores["expert_purity"] == pytest.approx(
        100 * contingency_matrix(*assignments).max(0).sum() / chosen.size
    )


@pytest.mark.parametrize("routes", [ROUTES[:5], ["ridge"] * 6])
def test_rows_that_allow_no_score_are_refused(routes):
    with pytest.raises(InputError):
        score_experts(np.zeros((6, 1, 1), int), routes)
