"""Results have the shapes that they declare. mypy cannot see what a cast or JSON lets through."""

import json
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from routebench_dataset import baselines, evaluate_episodes, evaluate_rules, write_browser, write_report
from routebench_dataset.formats import Format
from routebench_dataset.metrics.modules import Selectivity
from routebench_dataset.report.browser.page import BrowserResult
from routebench_dataset.report.page import ReportResult
from routebench_dataset.results.interpret import InterpretResult
from routebench_dataset.results.routing import BaselinesResult, EpisodesResult, RoutingResult, RoutingScores
from routebench_dataset.results.selectivity import RulesResult, SelectivityResult, SelectivityScores
from routebench_dataset.rules import CONDITIONS, default_rules, make_questions
from routebench_dataset.statistics import Estimate, Score, Value, join_intervals
from routebench_dataset.training.results import DenseResult, LoraResult
from routebench_dataset.training.run import read_result
from tests.report.stored import routing

RELEASED = Path(__file__).parent / "compatibility" / "stored"


def fits(value, shape, figure=Value):
    """Whether JSON data is of a type, with no key missing and none undeclared."""
    origin, inner = get_origin(shape) or shape, get_args(shape)
    if shape is Score:
        return fits(value, figure)
    if origin in (Union, UnionType):
        return any(fits(value, option, figure) for option in inner)
    if origin is Literal:
        return value in inner
    if is_typeddict(origin):
        fields = get_type_hints(origin)
        figure = figure if inner in ((), (Score,)) else inner[0]
        has_keys = isinstance(value, dict) and origin.__required_keys__ <= value.keys() <= fields.keys()
        return has_keys and all(fits(value[key], fields[key], figure) for key in value)
    if origin in (dict, list) and isinstance(value, origin):
        return all(fits(item, inner[-1], figure) for item in (value.values() if origin is dict else value))
    return shape is Any or isinstance(value, origin)


def selectivity_metric(_):
    rows = make_questions(default_rules().first(2), ["direct", "retrieval_rule"])
    return Selectivity().compute(predictions=[row["answer"] for row in rows], references=rows)


def rules(_):
    return evaluate_rules(lambda prompt: "Cedar", categories=1, untrained=1, conditions=list(CONDITIONS))


@pytest.mark.parametrize(
    ("stored_as", "shape", "make"),
    [
        (Format.ROUTING, RoutingResult, lambda _: routing(0.05, suite=True)),
        (Format.SELECTIVITY, SelectivityResult, selectivity_metric),
        (Format.RULES, RulesResult, rules),
        (Format.EPISODES, EpisodesResult, lambda _: evaluate_episodes(len, config="pairwise_tiny", limit=12)),
        (Format.BASELINES, BaselinesResult, lambda _: baselines("four_way_tiny", only=["knn"], limit=12)),
        (Format.REPORT, ReportResult, write_report),
        (Format.BROWSER, BrowserResult, lambda folder: write_browser(folder, RELEASED / "data")),
    ],
    ids=lambda value: value.kind if isinstance(value, Format) else "",
)
def test_a_result_says_its_kind_and_has_its_shape(stored_as, shape, make, tmp_path):
    result = make(tmp_path)
    assert result.items() >= stored_as.tag.items()
    assert fits(json.loads(json.dumps(result)), shape)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lora/result", LoraResult),
        ("dense/result", DenseResult),
        ("routing", RoutingScores),
        ("selectivity", SelectivityScores),
        ("rules", RulesResult),
        ("episodes", EpisodesResult),
        ("baselines", BaselinesResult),
        ("interpret", InterpretResult),
    ],
)
def test_a_result_of_the_release_has_todays_shape_even_without_a_tag(name, shape):
    result = json.loads((RELEASED / "runs" / f"{name}.json").read_text(encoding="utf-8"))
    if name.endswith("/result"):
        result = read_result(RELEASED / "runs" / Path(name).parent)
    assert fits(result, shape)
    assert not fits(result | {"undeclared": 1}, shape)


def test_only_figures_are_joined_to_their_intervals():
    values = {"rows": 9, "coverage": 25.0, "nrmse": 0.0, "gap": None, "by": {"ridge": 0.5}}
    intervals = {"rows": None, "nrmse": None, "gap": None, "by": {"ridge": [0.4, 0.6]}}
    joined = values | {"nrmse": Estimate(0.0), "by": {"ridge": Estimate(0.5, [0.4, 0.6])}}
    assert join_intervals(values, intervals) == joined
