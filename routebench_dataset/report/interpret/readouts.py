"""The two ways of reading a route off a model's answers, and what each calls its figures."""

from typing import Literal, NamedTuple

from routebench_dataset.results.interpret import StudyEstimates

BehaviourName = Literal[
    "gap_closed_within",
    "route_f1",
    "route_f1_multi",
    "nuisance_consistency",
    "nuisance_consistency_multi",
    "regime_sensitivity",
    "regime_sensitivity_multi",
]
"""Figures that both a routing result and a study's `behaviour` hold."""


class Readout(NamedTuple):
    key: str
    title: str
    route_f1: Literal["route_f1", "route_f1_multi"]
    consistency: BehaviourName
    sensitivity: BehaviourName


SINGLE = Readout("single", "one query", "route_f1", "nuisance_consistency", "regime_sensitivity")
MULTI = Readout(
    "multi", "multi-query", "route_f1_multi", "nuisance_consistency_multi", "regime_sensitivity_multi"
)


def measured_readouts(study: StudyEstimates) -> list[Readout]:
    return [readout for readout in (SINGLE, MULTI) if readout.key in study["patching"]["selectivity"]]
