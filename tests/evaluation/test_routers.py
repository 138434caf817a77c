from functools import partial

import numpy as np
import pytest
import torch

from routebench_dataset.episodes import Stream, solve
from routebench_dataset.evaluation.baselines import (
    ROUTER_RECIPES,
    ObservedEpisodes,
    fit_global_mixture,
    fit_x_only_router,
)
from routebench_dataset.evaluation.routers_learned import fit_router

STREAM = Stream("pairwise_tiny")


def observed(episodes, order=slice(None)):
    x, y = episodes.support_x[:, order], episodes.support_y[:, order]
    outputs = np.hstack(list(solve(x, y, episodes.query_x, STREAM.settings).values()))
    return ObservedEpisodes(x, y, episodes.query_x[:, 0], outputs, STREAM.settings)


@pytest.fixture(scope="module")
def train():
    episodes = STREAM.take(0, 1500)
    return observed(episodes), episodes.targets[:, 0]


def test_no_convex_mix_beats_the_global_mixture(train):
    seen, target = train
    weights = fit_global_mixture(seen, target)(seen)[0]
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    rivals = np.random.default_rng(0).dirichlet(np.ones(4), 2000)
    losses = np.mean((seen.outputs @ np.vstack([weights, rivals]).T - target[:, None]) ** 2, axis=0)
    assert losses.argmin() == 0


def test_the_x_only_router_tells_contrasts_apart_but_not_regimes(train):
    test = STREAM.take(3000, 600)
    picks = np.array(STREAM.settings.solvers)[fit_x_only_router(*train)(observed(test)).argmax(axis=1)]
    assert np.mean(picks == np.where(test.contrast == "global_local", "knn", "huber")) > 0.97


@pytest.mark.parametrize("name", ROUTER_RECIPES)
def test_a_learned_router_beats_every_fixed_solver_on_new_episodes(name, train):
    test = STREAM.take(3000, 3000)
    router, seen = fit_router(ROUTER_RECIPES[name], *train, seed=0), observed(test)
    weights, errors = router(seen), seen.outputs - test.targets
    assert np.mean(np.vecdot(weights, errors) ** 2) < np.mean(errors**2, axis=0).min()
    assert np.isin(weights, [0, 1]).all() == (name != "conditioned_mixture")
    np.testing.assert_allclose(router(observed(test[:200], slice(None, None, -1))), weights[:200], atol=1e-6)


def test_a_learned_router_is_the_same_on_any_number_of_threads(train, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    weights = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        weights.append(fit_router(ROUTER_RECIPES["conditioned_mixture"], *train, seed=0)(train[0]))
        assert torch.get_num_threads() == threads
    np.testing.assert_array_equal(*weights)
