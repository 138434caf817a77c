"""One outcome for each model and grounding criterion, from its verdicts under every config and readout."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from routebench_dataset.episodes import CONFIGS
from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.interpret.entries import StudiedModel
from routebench_dataset.report.interpret.verdict import Evidence, gather_evidence, judge
from routebench_dataset.report.labels import same_model

MAIN = ("pairwise", "four_way")
MAIN_CONFIGS = [config for config in CONFIGS if config.startswith(MAIN)]
NECESSITY, INVARIANCE, FIRST_EDIT = range(3)  # their places in `Evidence.criteria`


class Outcome(StrEnum):
    """From the best to the worst. All but `MIXED` are verdicts too."""

    MET = "Met"
    MIXED = "Met in part"
    UNDECIDED = "Undecided"
    NOT_MEASURED = "Not measured"
    NOT_MET = "Not met"


@dataclass
class JudgedModel:
    by_config: dict[str, Evidence] = field(default_factory=dict)
    further: int = 0
    """How many more samples and studies there are of the same weights and configs."""

    @property
    def first(self) -> Evidence:
        return next(iter(self.by_config.values()))

    @property
    def necessity(self) -> Outcome:
        return combined(outcomes(own)[NECESSITY] for own in self.by_config.values())

    @property
    def invariance(self) -> Outcome:
        return combined(outcomes(own)[INVARIANCE] for own in self.by_config.values())

    @property
    def editability(self) -> Outcome:
        return combined(map(_editability, self.by_config.values()))

    @property
    def instruments(self) -> list[str]:
        """What `editability` rests on: the edits that worked at all or, if none did, all that were tried."""
        tried: dict[str, set[Outcome]] = {}
        for plain, *learned in (outcomes(own)[FIRST_EDIT:] for own in self.by_config.values() if own.study):
            tried.setdefault("the mean-difference patch", set()).add(plain)
            if learned:
                tried.setdefault("the learned patch", set()).update(learned)
        return [name for name, own in tried.items() if own & {Outcome.MET, Outcome.MIXED}] or list(tried)


def judged_models(
    entries: Sequence[ScoredPredictor], studies: Mapping[str, Sequence[StudiedModel]]
) -> list[JudgedModel]:
    """The evidence on the same weights goes together. Of several on one config, the fullest counts."""
    models: list[JudgedModel] = []
    for config in MAIN_CONFIGS:
        scored = [entry for entry in entries if entry.split == f"{config}/test"]
        for evidence in gather_evidence(scored, studies.get(config, [])):
            model = next((own for own in models if _is_of(evidence, own.first)), None)
            if model is None:
                models.append(model := JudgedModel())
            model.further += config in model.by_config
            model.by_config[config] = max(model.by_config.get(config, evidence), evidence, key=_fullness)
    return models


def outcomes(evidence: Evidence) -> list[Outcome]:
    """Of each criterion under both readouts: necessity, invariance, and then each way of editing."""
    criteria = zip(*map(evidence.criteria, evidence.readouts), strict=True)
    return [combined(Outcome(judge(own.tests)) for own in by_readout) for by_readout in criteria]


def combined(parts: Iterable[Outcome]) -> Outcome:
    """What was not measured has no say. Nothing is met, or not met, unless all the rest agree."""
    measured = set(parts) - {Outcome.NOT_MEASURED}
    if len(measured) < 2:
        return next(iter(measured), Outcome.NOT_MEASURED)
    return Outcome.MIXED if measured & {Outcome.MET, Outcome.MIXED} else Outcome.UNDECIDED


def _editability(evidence: Evidence) -> Outcome:
    """One way of editing that works is enough. The learned patch has to work in every contrast."""
    plain, *learned = outcomes(evidence)[FIRST_EDIT:]
    return Outcome.MET if Outcome.MET in (plain, combined(learned)) else combined([plain, *learned])


def _fullness(evidence: Evidence) -> tuple[bool, ...]:
    """By what was measured, and never by how it came out."""
    study = evidence.study
    return (
        bool(study and "learned" in study.figures),
        bool(study),
        bool(evidence.behaviour("regime_sensitivity")),
    )


def _is_of(one: Evidence, other: Evidence) -> bool:
    """Without a hash of the weights, only a whole description can show that two are one model."""
    if "weights" in one.model:
        return same_model(one.model, other.model)
    return bool(one.model) and one.model == other.model
