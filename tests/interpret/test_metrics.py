"""The parts of a study, against independent arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from routebench_dataset.errors import InputError
from routebench_dataset.interpret.edits import Effects, Geometry, draw_sources
from routebench_dataset.interpret.hooks import COMPONENTS, Site
from routebench_dataset.interpret.pairs import Pairs, PairSplits
from routebench_dataset.interpret.probes import Probes, auc, probe_labels, resampled_auc
from routebench_dataset.scoring.routing import score_routing
from routebench_dataset.statistics import Bootstrap
from tests.interpret.models import rows


@pytest.fixture(scope="module")
def pairs():
    return Pairs(rows("regime_swap_tiny", 120), seed=0)


def by_solver(pairs, routes):
    return pairs.bank[np.arange(len(pairs)), :, routes]


def test_the_three_splits_hold_whole_pairs_and_share_none():
    splits = PairSplits.from_rows(rows("regime_swap_tiny", 1440), seed=0)
    ids = [{row["pair_id"] for row in part.rows} for part in splits]
    assert [len(split) for split in ids] == [360, 120, 240]
    assert len(set.union(*ids)) == 720
    for part in splits:
        assert all(
            row["support_x"] == part.rows[k]["support_x"]
            for row, k in zip(part.rows, part.partner, strict=True)
        )
        assert np.all(part.route != part.route[part.partner])


def test_too_few_pairs_are_refused():
    with pytest.raises(InputError, match="Raise the limit"):
        PairSplits.from_rows(rows("regime_swap_tiny", 40), seed=0)


def test_a_state_that_only_tells_the_contrasts_apart_holds_no_route():
    splits, rng = PairSplits.from_rows(rows("regime_swap_tiny", 120), seed=0), np.random.default_rng(0)
    states = [
        {
            Site(c, 1): (part.contrast[:, None, None] == np.unique(part.contrast)).astype("f")
            for c in COMPONENTS
        }
        for part in splits
    ]
    labels = [probe_labels(part, part.target[:, None], rng) for part in splits]
    assert Probes(splits, labels, states).metrics("route")["peak_auc"][0] == 0.5


@given(
    st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=2).filter(
        lambda points: len({b for _, b in points}) == 2
    )
)
def test_auc_agrees_with_scikit_learn_even_on_ties(points):
    scores, labels = (np.array(column)[:, None] for column in zip(*points, strict=True))
    places = np.arange(len(points))
    bootstrap = Bootstrap(places, np.full(len(points), ""), 5, np.random.default_rng(0))
    expected = pytest.approx(roc_auc_score(labels, scores))
    assert auc(scores, labels) == expected
    assert resampled_auc(scores, labels, places, bootstrap)[0] == expected


def test_the_aucs_spread_is_that_of_fresh_samples():
    rng, places = np.random.default_rng(0), np.arange(200)
    labels = (places % 2 == 0)[:, None]
    fresh = [auc(rng.normal(labels), labels) for _ in range(500)]
    bootstrap = Bootstrap(places // 2, np.full(200, ""), 1000, rng)
    assert resampled_auc(rng.normal(labels), labels, places, bootstrap).std() == pytest.approx(
        np.std(fresh), rel=0.2
    )


def test_each_control_has_the_source_that_it_names(pairs):
    sources = draw_sources(pairs, np.random.default_rng(0))
    assert np.all(pairs.regime[sources["same_route"]] == pairs.regime)
    wrong = pairs.route[sources["wrong_route"]]
    assert np.all((wrong != pairs.route) & (wrong != pairs.route[pairs.partner]))
    for name in ("random_source", "same_route", "wrong_route"):
        assert np.all(sources[name] // 2 != np.arange(len(pairs)) // 2)


def test_one_contrast_has_no_wrong_route(pairs):
    alone = Pairs([row for row in pairs.rows if row["contrast"] == "sparse_dense"], seed=0)
    assert "wrong_route" not in draw_sources(alone, np.random.default_rng(0))


def test_flips_count_only_eligible_episodes(pairs):
    target, before = pairs.route[pairs.partner], pairs.route.copy()
    before[:20] = target[:20]
    after = before.copy()
    after[20:50] = target[20:50]
    after[50:60] = [min({0, 1, 2, 3} - {before[k], target[k]}) for k in range(50, 60)]
    answers = by_solver(pairs, after)
    answers[60:65] = np.nan
    for effect in Effects(pairs, by_solver(pairs, before)).of_patch(answers).values():
        assert (effect["eligible"], effect["unparseable"]) == (100, 5)
        assert (effect["target_flip"][0], effect["non_target_flip"][0]) == pytest.approx((30, 10))


def test_retention_follows_from_the_routing_metrics_nrmse(pairs):
    before, after = by_solver(pairs, pairs.route), by_solver(pairs, pairs.route[pairs.partner])
    old, new = (score_routing(answers[:, 0], pairs.rows, resamples=0)["nrmse"] for answers in (before, after))
    metrics = Effects(pairs, before).of_patch(after)["single"]
    assert metrics["delta_nrmse"][0] == pytest.approx(new - old)
    assert metrics["retention"][0] == pytest.approx(100 * (1 - new) / (1 - old))


@given(st.integers(0, 99), st.integers(4, 200))
def test_a_patch_takes_the_sources_coordinates_and_keeps_the_rest(pairs, seed, width):
    rng = np.random.default_rng(seed)
    states, sources = (rng.normal(size=(2, len(pairs), 1, width)) * rng.uniform(0.1, 10, width)).astype("f")
    geometry = Geometry.fit(pairs, states, rng)
    for subspace in (geometry.route, geometry.random):
        patched = subspace.patched(states, sources)
        np.testing.assert_allclose(patched @ subspace.read, sources @ subspace.read, atol=1e-3)
        assert np.linalg.matrix_rank((patched - states)[:, 0], tol=1e-2) == 3
