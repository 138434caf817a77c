"""The questions that the report opens with, each with its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from routebench_dataset.report.answers.answer import Answer
from routebench_dataset.report.answers.attribution import attribution_answer
from routebench_dataset.report.answers.criteria import JudgedModel
from routebench_dataset.report.answers.routing import routing_answer
from routebench_dataset.report.answers.rules import rules_answer
from routebench_dataset.report.attribution.entries import attributed_setups
from routebench_dataset.report.contents import contents
from routebench_dataset.report.notes import model_organism
from routebench_dataset.report.results import Found, Results
from routebench_dataset.report.rules.entries import rule_rows
from routebench_dataset.results.marks import explained, in_order, marked, marks_in, marks_of


@dataclass(frozen=True)
class Opening:
    name: str
    answer: Answer
    experiment: str
    question: str
    setting: str
    """The experiment, for a reader who has never heard of it."""
    topics: Sequence[str]
    """Those of the glossary that its words come from."""


def openings(results: Results, models: Sequence[JudgedModel]) -> list[Opening]:
    """Both experiments are always there, and attribution if it has results. Those with results come first."""
    answers = {
        "rules": rules_answer(rule_rows(results), list(model_organism(results))),
        "routing": routing_answer(models),
    }
    if results.attribution:
        answers["attribution"] = attribution_answer(attributed_setups(results))
    sources: dict[str, list[Found[Any]]] = {
        "rules": [*results.lora, *results.rules],
        "routing": [*results.dense, *results.episodes, *results.interpret],
        "attribution": [*results.attribution],
    }
    answers = {name: _with_marks(answer, sources[name]) for name, answer in answers.items()}
    found = [
        Opening(name, _with_file_name(answer, f"answer-{name}"), **contents()["questions"][name])
        for name, answer in answers.items()
    ]
    return sorted(found, key=lambda own: own.answer.chart is None)


def _with_marks(answer: Answer, sources: Sequence[Found[Any]]) -> Answer:
    """The sentence is quoted alone, so it names the marks that its labels do not."""
    marks = in_order(mark for _, result in sources for mark in marks_of(result))
    unnamed = {*marks} - {*marks_in([answer.sentence])}
    more = f" {marked('Some results were measured another way', unnamed)}." if unnamed else ""
    evidence = [*answer.evidence, *(("Take care.", text) for text in explained(marks))]
    return replace(answer, sentence=answer.sentence + more, evidence=evidence)


def _with_file_name(answer: Answer, stem: str) -> Answer:
    return replace(answer, chart=answer.chart and replace(answer.chart, name=stem))
