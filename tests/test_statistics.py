"""A 95% interval covers about 95%. Each floor allows for the luck of so few trials."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binom, binomtest, ttest_1samp

from benchmarks.interval_coverage import attribution_trial, categories, probes, tally
from routebench_dataset.statistics import (
    Bootstrap,
    bounded_interval,
    effect_interval,
    mostly_positive,
    paired_interval,
    percentile_interval,
    two_way_interval,
)


def bootstrap(rows, seed=0):
    return Bootstrap(np.arange(rows), np.zeros(rows), 400, np.random.default_rng(seed))


def test_means_over_few_categories_are_covered_even_if_skewed():
    rows = categories(np.random.default_rng(3), 300, counts=(8,))
    assert [row for row in rows if not row.coverage >= 0.92] == []


@pytest.mark.parametrize(("right", "count"), [(5, 5), (7, 8), (12, 25)])
def test_scores_of_0_or_1_get_the_mid_p_interval(right, count):
    low = brentq(lambda p: binom.sf(right, count, p) + binom.pmf(right, count, p) / 2 - 0.025, 0, 1)
    assert bounded_interval([1] * right + [0] * (count - right))[0] == pytest.approx(low, abs=0.015)


def test_too_few_units_give_no_interval():
    four = [0.1, 0.2, 0.3, 0.4]
    assert bounded_interval(four) is effect_interval(four) is paired_interval(four, four) is None
    assert two_way_interval(np.ones((8, 100)), subsets=9) is None
    assert percentile_interval(bootstrap(29).rate(np.arange(29), np.ones(29))) is None


def test_an_effect_around_0_gets_students_interval():
    values = np.random.default_rng(0).normal(size=8)
    assert effect_interval(values) == pytest.approx(ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (5, 0), (6, 2), (7, 1), (17, 8), (18, 7)])
def test_the_sign_test_is_scipys_and_leaves_out_ties(wins, losses):
    expected = wins > 0 and binomtest(wins, wins + losses, alternative="greater").pvalue <= 0.05
    assert mostly_positive([0.5] * wins + [-0.1] * losses + [1e-17] * 3) == expected


def test_a_rate_that_is_nearly_always_seen_as_perfect_is_covered():
    rng, rows, drawn = np.random.default_rng(0), np.arange(50), bootstrap(50)
    ends = [percentile_interval(drawn.rate(rows, rng.random(50) < 0.98)) for _ in range(400)]
    assert np.mean([low <= 0.98 <= high for low, high in ends]) >= 0.93


def test_the_nrmse_of_heavy_tailed_errors_is_covered():
    rng, rows, covered = np.random.default_rng(0), np.arange(100), []
    errors = rng.standard_t(3, 10**6).clip(-20, 20) ** 2
    for seed in range(400):
        drawn, targets, squared = bootstrap(100, seed), rng.normal(size=100), rng.choice(errors, (100, 1))
        sums = drawn.sums(rows, np.column_stack([targets, targets**2, squared]))
        nrmse = drawn.nrmse(sums[:, 2:], sums[:, 1] - sums[:, 0] ** 2 / 100, squared, targets)
        low, high = percentile_interval(nrmse[:, 0])
        covered.append(low <= errors.mean() ** 0.5 <= high)
    assert np.mean(covered) >= 0.92


def test_a_probes_auc_and_a_metric_over_fits_are_covered():
    rows = list(probes(np.random.default_rng(3), 150))
    assert [row for row in rows if not row.coverage >= 0.9] == []


def test_the_lds_interval_covers_and_is_no_wider_than_it_needs_to_be():
    rng = np.random.default_rng(3)
    trials = [{"lds": attribution_trial(rng, 8, 16, signal=0)["lds"]} for _ in range(100)]
    [row] = tally("random scores", trials, {"lds": 0})
    assert row.coverage >= 0.9
    assert row.width < 1.35 * 3.92 * np.std([trial["lds"].value for trial in trials])
