from itertools import combinations

import numpy as np
import pytest
from scipy.stats import spearmanr

from routebench_dataset.errors import InputError
from routebench_dataset.scoring.lds import GroundTruth, ceiling, ceiling_of_mean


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
