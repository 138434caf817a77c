"""The result of `interpret`. See docs/interpret.md.

A readout is `single` (the prompt's query) or, if the further queries were asked, `multi`.
"""

from typing import Generic, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.figures import Estimate, Figure, Intervals, Value, join_intervals
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.results.routing import MarginSubset, PairFigures


class ProbeCurve(TypedDict, Generic[Figure]):
    peak_auc: Figure
    earliest_layer: int | None
    by_layer: list[float | None]


class ContrastProbe(ProbeCurve[Figure]):
    peak_layer: int


class ComponentProbe(ProbeCurve[Figure]):
    per_contrast: dict[str, ContrastProbe[Figure]]


class TargetProbe(ComponentProbe[Figure]):
    """The residual stream's figures, with those of attention and of the MLP under `components`."""

    components: dict[str, ComponentProbe[Figure]]


class AnswerQuality(TypedDict, Generic[Figure]):
    retention: Figure
    delta_nrmse: Figure


class PatchEffect(AnswerQuality[Figure]):
    eligible: int
    unparseable: int
    target_flip: Figure
    non_target_flip: Figure


class SteeringEffect(AnswerQuality[Figure]):
    target_share: Figure
    shift: Figure


PatchReadouts = dict[str, PatchEffect[Figure]]
"""By readout."""
SteeringCurve = dict[str, dict[str, SteeringEffect[Figure]]]
"""By strength, and then by readout."""


class ControlledPatch(TypedDict, Generic[Figure]):
    """Any disturbance flips some routes, so a matched patch is never shown without this control."""

    matched: PatchReadouts[Figure]
    same_route: PatchReadouts[Figure]


class ProbedPatch(ControlledPatch[Figure]):
    route_auc: Figure


class SitePatch(ProbedPatch[Figure]):
    component: str
    layer: int
    consistency: Figure


class PatchSelectivity(TypedDict, Generic[Figure]):
    over_controls: Figure
    over_damage: Figure


class Patching(TypedDict, Generic[Figure]):
    layer: int
    positions: NotRequired[str]
    rank: int
    conditions: dict[str, PatchReadouts[Figure]]
    selectivity: dict[str, PatchSelectivity[Figure]]
    """By readout."""
    per_contrast: dict[str, ControlledPatch[Figure]]
    margin_subsets: dict[str, ProbedPatch[Figure]]
    components: dict[str, SitePatch[Figure]]
    choice_by_layer: dict[str, ControlledPatch[Figure]]


class LearnedEffect(PatchEffect[Figure]):
    distance_closed: Figure
    source_answer: Figure


LearnedReadouts = dict[str, LearnedEffect[Figure]]
"""By readout."""
LearnedConditions = dict[str, LearnedReadouts[Figure]]
"""The matched patch and its four controls."""


class ChosenEdit(TypedDict):
    layer: int
    positions: str
    rank: int


class LearnedSelectivity(PatchSelectivity[Figure]):
    unrelated_over_controls: Figure


class Learned(TypedDict, Generic[Figure]):
    """Each mapping is by contrast first."""

    fits: int
    steps: int
    per_contrast: dict[str, LearnedConditions[Figure]]
    directions: dict[str, dict[str, LearnedConditions[Figure]]]
    """Then by direction, such as `clean_to_heavy_tail`."""
    unrelated_source: dict[str, LearnedReadouts[Figure]]
    selectivity: dict[str, dict[str, LearnedSelectivity[Figure]]]
    """Then by readout."""
    chosen: dict[str, dict[str, ChosenEdit]]
    """Then by condition."""
    map: dict[str, dict[str, dict[str, ControlledPatch[Figure]]]]
    """Then by positions and by layer: the short fits, on the choosing pairs."""


class EpisodeCounts(TypedDict):
    fit: int
    choose: int
    scored: int
    nuisance: int


class Behaviour(PairFigures[Figure]):
    """The routing metric on the scored regime swaps, with the consistency of the nuisance pairs."""

    nrmse: Figure
    route_f1: Figure
    route_f1_multi: Figure | None
    gap_closed_within: Figure
    margin_subsets: dict[str, MarginSubset[Figure]]
    unparseable: int


class StudyFigures(TypedDict, Generic[Figure]):
    episodes: EpisodeCounts
    layers: int
    probes: dict[str, TargetProbe[Figure]]
    untrained: dict[str, TargetProbe[Figure]]
    patching: Patching[Figure]
    steering: dict[str, SteeringCurve[Figure]]
    """By direction."""
    steering_layers: NotRequired[list[int]]
    """The layer of each fit that steering's intervals span. Those of the first release hold one fit."""
    learned: NotRequired[Learned[Figure]]
    behaviour: Behaviour[Figure]


class StudyScores(StudyFigures[Value]):
    intervals: Intervals


class InterpretResult(Tag, StudyScores):
    model: ModelDescription
    config: str
    seed: int


StudyEstimates = StudyFigures[Estimate | None]


def study_estimates(scores: StudyScores) -> StudyEstimates:
    estimates: StudyEstimates = join_intervals(scores, scores["intervals"])
    return estimates
