from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from routebench_dataset.errors import InputError
from routebench_dataset.scoring.lds import GroundTruth, ceiling, ceiling_of_mean, lds, sparsified


def truth_of(log_odds):
    queries = [f"q{index}" for index in range(log_odds.shape[-1])]
    return GroundTruth(np.ones((len(log_odds), 1), bool), log_odds, ["d"], queries)


def test_the_ceiling_is_the_mean_spearman_correlation_of_two_shuffles():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=(12, 1, 5)) + rng.normal(size=(12, 3, 5))
    pairs = [(a, b) for query in log_odds.T for a, b in combinations(query, 2)]
    assert ceiling(truth_of(log_odds)) == pytest.approx(np.mean([spearmanr(a, b)[0] for a, b in pairs]))
    assert ceiling(truth_of(log_odds[:, :1])) is None
    assert ceiling(truth_of(np.zeros((4, 2, 1)))) == 0


def test_the_ceiling_of_the_mean_is_what_the_noiseless_signal_gets():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(400, 1, 30))
    log_odds = signal + 1.5 * rng.normal(size=(400, 3, 30))
    perfect = np.mean([spearmanr(a, b)[0] for a, b in zip(signal[:, 0].T, log_odds.mean(1).T, strict=True)])
    one_against_one = ceiling(truth_of(log_odds))
    assert one_against_one < perfect - 0.3
    assert ceiling_of_mean(one_against_one, 3) == pytest.approx(perfect, abs=0.02)
    assert ceiling_of_mean(-0.1, 3) == 0


def test_a_malformed_truth_is_refused():
    with pytest.raises(InputError, match="not finite"):
        truth_of(np.full((3, 2, 1), np.nan))
    with pytest.raises(InputError, match="subsets × shuffles"):
        truth_of(np.zeros((3, 2)))
    with pytest.raises(InputError, match="masks must be booleans"):
        GroundTruth(np.ones((3, 2), bool), np.zeros((3, 2, 1)), ["d"], ["q"])


def strict_rankings(values):
    """Every way to break the ties."""
    return [
        ranks for ranks in permutations(range(len(values))) if (np.diff(values[np.argsort(ranks)]) >= 0).all()
    ]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=4))
def test_lds_is_its_mean_over_every_way_to_break_ties(subsets):
    predicted, measured = np.array(subsets, dtype=float).T
    count = len(subsets)
    truth = GroundTruth(np.eye(count, dtype=bool), measured[:, None, None], list(range(count)), ["q"])
    each = [np.corrcoef(a, b)[0, 1] for a in strict_rankings(predicted) for b in strict_rankings(measured)]
    assert lds(predicted[None], truth, np.ones((count, 1))).item() == pytest.approx(np.mean(each))


def test_lds_is_scipys_on_the_data_and_on_a_resample():
    rng = np.random.default_rng(0)
    masks, log_odds, scores = (
        rng.random((15, 40)) < 0.5,
        rng.normal(size=(15, 3, 1)),
        rng.normal(size=(1, 40)),
    )
    drawn = rng.integers(15, size=15)
    draws = np.column_stack([np.ones(15), np.bincount(drawn, minlength=15)])
    predicted, measured = masks @ scores[0], log_odds.mean(axis=(1, 2))
    expected = [spearmanr(predicted, measured)[0], spearmanr(predicted[drawn], measured[drawn])[0]]
    assert lds(scores, GroundTruth(masks, log_odds, list(range(40)), ["q"]), draws)[0] == pytest.approx(
        expected
    )


def test_sparsifying_keeps_the_top_scores_and_neither_a_shift_nor_doing_it_twice_changes_anything():
    scores = np.random.default_rng(0).normal(size=(3, 40))
    sparse = sparsified(scores)
    np.testing.assert_array_equal(np.sort(sparse)[:, -2:], np.sort(scores)[:, -2:])
    assert [len(set(row)) for row in sparse] == [3, 3, 3]
    np.testing.assert_allclose(sparsified(scores + 5), sparse + 5)
    np.testing.assert_allclose(sparsified(sparse), sparse)
