"""The glossary: that it has every metric, that terms are found, and that its chance levels are true."""

from typing import get_args

import numpy as np
import pytest

from routebench_dataset.report.glossary import glossary, term_of, terms_in
from routebench_dataset.results import attribution, routing, selectivity
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.rules.questions import CONDITIONS
from routebench_dataset.scoring.routing import score_routing
from routebench_dataset.scoring.selectivity import score_selectivity
from tests.report.stored import episodes


@pytest.mark.parametrize(
    ("module", "topic"), [(routing, "routing"), (selectivity, "rules"), (attribution, "attribution")]
)
def test_every_metric_is_described_and_found_by_its_heading(module, topic):
    assert module.METRICS.keys() == set(get_args(module.MetricName))
    for key, metric in module.METRICS.items():
        assert term_of(metric.name, [topic]) is glossary()[key]
        assert (bool(metric.better), bool(metric.chance)) == (True, True), key


def test_every_condition_is_defined():
    assert glossary().keys() >= set(CONDITIONS)


@pytest.mark.parametrize(
    ("heading", "topic", "key", "arrow"),
    [
        ("sparse / dense NRMSE", "routing", "nrmse", "↓"),
        ("Multi-query F1", "routing", "route_f1_multi", "↑"),
        ("Gap closed within contrasts", "routing", "gap_closed_within", "↑"),
        ("OOD composite", "routing", "ood_composite", "↑"),
        ("Non-target flip", "inside", "non_target_flip", "↓"),
        ("Same-route flip", "inside", "control", ""),
        ("Untrained route AUC", "inside", "probe_auc", ""),
        ("AUC", "attribution", "auc", "↑"),
        ("gold reversed directed", "rules", "selectivity_directed", "↑"),
    ],
)
def test_a_heading_names_its_metric(heading, topic, key, arrow):
    term = term_of(heading, [topic])
    assert (term, term.arrow) == (glossary()[key], arrow)


def test_a_term_inside_another_word_or_term_is_not_found():
    assert terms_in(["bridge", "Route F1"], ["routing"]) == [glossary()["route_f1"]]


@pytest.mark.parametrize(("config", "most"), [("regime_swap", 50), ("four_way", 25)])
def test_the_best_guess_at_a_route_scores_the_stated_chance(config, most):
    rows, rng = episodes(config, "test", 1200), np.random.default_rng(0)
    routes = {}
    for row in rows:
        routes.setdefault(row["contrast"], set()).add(row["oracle_route"])
    guesses = [row["solver_predictions"][rng.choice(sorted(routes[row["contrast"]]))] for row in rows]
    scores = score_routing(guesses, rows, resamples=0)
    for key in ("route_f1", "oracle_agreement"):
        assert scores[key] == pytest.approx(most, abs=4)
        assert f" {most} on " in glossary()[key].chance
    if config == "regime_swap":
        assert scores["regime_sensitivity"] == pytest.approx(25, abs=4)
        assert "at most 25" in glossary()["regime_sensitivity"].chance


def test_a_coin_scores_the_stated_chance():
    rows, rng = make_questions(default_rules(), ["direct"]), np.random.default_rng(0)
    direct = score_selectivity([row["choices"][rng.integers(2)] for row in rows], rows)["direct"]
    for key, level in {"selectivity": "0", "selectivity_directed": "−0.5", "accuracy": "0.5"}.items():
        assert direct[key] == pytest.approx(float(level.replace("−", "-")), abs=0.06)
        assert level in glossary()[key].chance.rstrip(".").split()
