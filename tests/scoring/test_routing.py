import json
from functools import cache

import numpy as np
import pytest
from datasets import concatenate_datasets
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.metrics import f1_score

from routebench_dataset.episodes import Settings
from routebench_dataset.episodes.splits import load_episodes, suite_splits
from routebench_dataset.errors import InputError
from routebench_dataset.scoring.routing import score_routing, score_suite

SOLVERS = ["ridge", "lasso", "huber", "knn"]


@cache
def rows(config="pairwise_tiny", split="test", limit=480):
    return load_episodes(config, split, limit=limit).to_list()


def whole_suite():
    return [row for at in suite_splits("pairwise_tiny") for row in rows(*at)]


def answers(references, solver=None, column="solver_predictions"):
    return [row[column][solver or row["oracle_route"]] for row in references]


def noisy(references, sd=0.1):
    return np.random.default_rng(0).normal(answers(references), sd)


def score(predictions, references, extras=None, **options):
    return score_routing(predictions, references, extras, **{"resamples": 0} | options)


def route(prediction, row):
    return min(SOLVERS, key=lambda name: abs(prediction - row["solver_predictions"][name]))


def nrmse(predictions, references):
    """By regime, in plain numpy."""
    regime, target = (np.array([row[key] for row in references]) for key in ("regime", "target"))
    error = np.asarray(predictions) - target
    return {r: np.sqrt(np.mean(error[regime == r] ** 2)) / target[regime == r].std() for r in set(regime)}


def mean_nrmse(predictions, references):
    return np.mean(list(nrmse(predictions, references).values()))


def macro_f1(routes, references):
    routes = np.array(routes)
    contrast, true = (np.array([row[key] for row in references]) for key in ("contrast", "oracle_route"))
    parts = [(true[contrast == name], routes[contrast == name]) for name in set(contrast)]
    return 100 * np.mean([f1_score(t, p, labels=sorted(set(t)), average="macro") for t, p in parts])


def test_the_oracle_scores_100():
    references = whole_suite()
    result = score(answers(references), references, answers(references, column="extra_solver_predictions"))
    for key in [
        "route_f1",
        "route_f1_multi",
        "oracle_agreement",
        "gap_closed",
        "gap_closed_within",
        "nuisance_consistency",
        "regime_sensitivity",
        "regime_sensitivity_multi",
        "prior_shift_gap_closed",
        "ood_composite",
    ]:
        assert result[key] == 100, key
    assert result["nrmse"] == result["oracle_nrmse"]
    assert result["residual_tracking"]["local"]["weights"] == {"ridge": 0, "lasso": 0, "huber": 0, "knn": 1}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fixed_solver_is_consistent_and_insensitive(solver):
    result = score(answers(whole_suite(), solver), whole_suite())
    assert (result["nuisance_consistency"], result["regime_sensitivity"]) == (100, 0)
    assert result["route_f1"] == pytest.approx(100 / 3 if solver == "ridge" else 100 / 9)
    assert (result["gap_closed"] == 0) if solver == result["best_fixed"] else (result["gap_closed"] < 0)
    for shift in result["others"]["nuisance_tiny/test"]["per_variant"].values():
        assert shift.get("delta_nrmse", 0) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("config", ["pairwise_tiny", "four_way_tiny"])
def test_metrics_match_a_plain_recomputation(config):
    references = rows(config)
    predictions = noisy(references)
    extras = np.random.default_rng(1).normal([row["extra_targets"] for row in references], 0.1)
    result = score(predictions, references, extras)

    own, oracle = mean_nrmse(predictions, references), mean_nrmse(answers(references), references)
    fixed = min(mean_nrmse(answers(references, name), references) for name in SOLVERS)
    contrasts = [[row for row in references if row["contrast"] == name] for name in result["per_contrast"]]
    within = np.mean([min(mean_nrmse(answers(part, name), part) for name in SOLVERS) for part in contrasts])
    routes = list(map(route, predictions, references))
    multi = [
        min(SOLVERS, key=lambda name: np.sum((extra - row["extra_solver_predictions"][name]) ** 2))
        for extra, row in zip(extras, references, strict=True)
    ]
    expected = {
        "nrmse": own,
        "gap_closed": 100 * (fixed - own) / (fixed - oracle),
        "gap_closed_within": 100 * (within - own) / (within - oracle),
        "route_f1": macro_f1(routes, references),
        "route_f1_multi": macro_f1(multi, references),
        "oracle_agreement": 100 * np.mean(np.array(routes) == [row["oracle_route"] for row in references]),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert {k: v["nrmse"] for k, v in result["per_regime"].items()} == pytest.approx(
        nrmse(predictions, references)
    )

    bank = np.array([answers(references, name) for name in SOLVERS]).T
    top = np.argsort(np.diff(np.sort(np.abs(bank - predictions[:, None]))[:, :2]).ravel())[-120:]
    subset = result["margin_subsets"]["top_25"]
    assert subset["route_f1"] == pytest.approx(macro_f1(np.array(routes)[top], [references[i] for i in top]))
    assert subset["coverage"] == 25

    target = np.array([row["target"] for row in references])
    local = np.array([row["regime"] == "local" for row in references])
    weights, residual = nnls((bank - target[:, None])[local], (predictions - target)[local])
    tracking = result["residual_tracking"]["local"]
    assert list(tracking["weights"].values()) == pytest.approx(weights, abs=1e-7)
    assert tracking["explained"] == pytest.approx(
        1 - residual**2 / np.sum((predictions - target)[local] ** 2)
    )


def test_metrics_across_splits_match_a_plain_recomputation():
    references = whole_suite()
    test, ood, nuisance, swap = np.split(noisy(references), 4)
    result = score(noisy(references), references)
    assert result["nrmse"] == pytest.approx(mean_nrmse(test, rows()))

    shifted = rows(split="test_ood")
    assert result["nrmse_ood"] == pytest.approx(mean_nrmse(ood, shifted))
    order = [i for i, row in enumerate(shifted) if row["variant"] == "order"]
    after = mean_nrmse(ood[order], [shifted[i] for i in order])
    assert result["delta_nrmse"]["order"] == pytest.approx(after - result["nrmse"])

    prior = [i for i, row in enumerate(shifted) if row["variant"] == "prior"]
    part = [shifted[i] for i in prior]

    def weighted(predictions):
        by_regime = nrmse(predictions, part)
        return np.mean([by_regime[row["regime"]] for row in part])

    fixed = min(weighted(answers(part, name)) for name in SOLVERS)
    gap = 100 * (fixed - weighted(ood[prior])) / (fixed - weighted(answers(part)))
    assert result["prior_shift_gap_closed"] == pytest.approx(gap)

    kept = np.array(list(map(route, nuisance, rows("nuisance_tiny")))).reshape(-1, 2)
    assert result["nuisance_consistency"] == pytest.approx(100 * np.mean(kept[:, 0] == kept[:, 1]))
    moved = np.array(list(map(route, swap, rows("regime_swap_tiny")))).reshape(-1, 2)
    true = np.array([row["oracle_route"] for row in rows("regime_swap_tiny")]).reshape(-1, 2)
    assert result["regime_sensitivity"] == pytest.approx(
        100 * np.mean((moved == true) & (moved != moved[:, ::-1]))
    )


def test_pairs_of_other_contrasts_stay_out_of_the_headline():
    paired = rows("nuisance_tiny") + rows("regime_swap_tiny")
    references = rows("four_way_tiny") + rows("four_way_tiny", "test_ood") + paired
    result = score(answers(references), references)
    assert result["nuisance_consistency"] is result["regime_sensitivity"] is result["ood_composite"] is None
    assert result["others"]["nuisance_tiny/test"]["nuisance_consistency"] == 100

    references = references[: -len(paired)]
    for config in ("nuisance_tiny", "regime_swap_tiny"):
        settings = Settings(contrasts=("four_way",))
        references += load_episodes(config, "test", limit=96, settings=settings).to_list()
    assert score(answers(references), references)["ood_composite"] == 100


def test_theorem_1_a_fixed_solver_has_regret():
    regimes = score(answers(rows(limit=4800)), rows(limit=4800))["per_regime"].values()
    risks = np.array([list(regime["solver_nrmse"].values()) for regime in regimes]) ** 2
    routes = np.array([SOLVERS.index(regime["oracle_route"]) for regime in regimes])
    regret = risks - risks[np.arange(6), routes][:, None]
    least_margin = regret[np.arange(4) != routes[:, None]].min()
    assert least_margin > 0  # the theorem's assumption
    assert all(regret[:, j].mean() >= np.mean(routes != j) * least_margin for j in range(4))


@given(weight=st.floats(0, 1), bias=st.floats(0.1, 5))
def test_theorem_2_a_global_mixture_keeps_a_quarter_of_the_squared_bias(weight, bias):
    references = [
        {
            "id": f"{regime}{target}",
            "contrast": "signs",
            "regime": regime,
            "oracle_route": regime,
            "target": target,
            "solver_predictions": {name: target + bias * (name != regime) for name in ("plus", "minus")},
        }
        for regime in ("plus", "minus")
        for target in (-1.0, 1.0)
    ]
    mixed = np.dot([weight, 1 - weight], [answers(references, "plus"), answers(references, "minus")])
    result = score(mixed, references)
    excess = np.mean([regime["nrmse"] ** 2 for regime in result["per_regime"].values()])
    assert result["oracle_nrmse"] == 0
    assert excess == pytest.approx(bias**2 / 4 + bias**2 * (weight - 0.5) ** 2)


def test_intervals_are_as_wide_as_the_spread_between_samples():
    references = rows(limit=4800)
    predictions = noisy(references, 0.3)
    parts = [(predictions[at : at + 240], references[at : at + 240]) for at in range(0, 4800, 240)]
    results = [score(*part, resamples=100) for part in parts]
    for key in ("nrmse", "route_f1"):
        widths = [np.diff(result["intervals"][key]) for result in results]
        assert np.mean(widths) == pytest.approx(3.92 * np.std([result[key] for result in results]), rel=0.35)


def test_datasets_dicts_shuffled_rows_and_parts_score_alike():
    parts = [load_episodes(*at, limit=96) for at in suite_splits("pairwise_tiny")]
    joined = concatenate_datasets(parts).shuffle(seed=0)
    expected = score_suite([(list(part["target"]), part, None) for part in parts], resamples=20)
    assert score(joined["target"], joined, resamples=20) == expected
    assert score(np.array(joined["target"]), joined.to_list(), resamples=20) == expected
    assert json.loads(json.dumps(expected, allow_nan=False)) == expected


def test_unparseable_answers_count_against_every_score():
    references = whole_suite()
    predictions = noisy(references, 0.02)
    before = score(predictions, references)
    predictions[::7] = np.nan
    after = score(predictions, references, unparseable="count")
    assert after["unparseable"] == np.isnan(predictions).sum()
    assert after["nrmse"] > before["nrmse"]
    for key in ("route_f1", "oracle_agreement", "gap_closed", "nuisance_consistency", "regime_sensitivity"):
        assert after[key] < before[key], key
    assert after["margin_subsets"]["top_25"]["route_f1"] < before["margin_subsets"]["top_25"]["route_f1"]


def test_answering_nothing_is_worse_than_answering_zero():
    silent = score([None] * 480, rows(), [[None] * 16] * 480, unparseable="count")
    assert silent["nrmse"] > score([0] * 480, rows())["nrmse"]
    assert (silent["route_f1"], silent["route_f1_multi"], silent["unparseable_extra"]) == (0, 0, 480)


def test_what_the_rows_do_not_allow_is_none():
    halves = rows("nuisance_tiny")[:12:2]
    result = score(answers(halves), halves, resamples=10)
    assert result["unpaired_rows"] == 6
    assert result["nrmse"] is result["nuisance_consistency"] is result["ood_composite"] is None
    train = rows(split="train", limit=12)
    assert score(answers(train), train, [[]] * 12)["route_f1_multi"] is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: score([0] * 11, r), "needs 12 entries. It has 11"),
        (lambda r: score([0] * 11 + [np.nan], r), "first at place 11"),
        (lambda r: score([None] * 12, r), "None, NaN"),
        (lambda r: score([np.inf] * 12, r), "infinite"),
        (lambda r: score(["0.5"] * 12, r), "not str"),
        (lambda r: score([[0.5]] * 12, r), "not list"),
        (lambda r: score([0] * 12, r, [[0] * 15] * 12), "16 extra queries, but 15"),
        (lambda r: score([0] * 12, r, [[np.nan] * 16] * 12), "extra_predictions has 192"),
        (lambda r: score([], []), "no references"),
        (lambda r: score([0] * 12, [0.5] * 12), "not dataset rows"),
        (lambda r: score([0] * 12, [row | {"target": None} for row in r]), "no target"),
        (lambda r: score([0] * 24, r + r), "twice"),
        (lambda r: score([0] * 12, [r[0] | {"oracle_route": "knn"}, *r[1:]]), "more than one oracle_route"),
    ],
)
def test_bad_input_is_never_scored(call, message):
    with pytest.raises(InputError, match=message):
        call(rows()[:12])
