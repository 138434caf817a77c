"""The paper's three grounding criteria, judged by intervals. It gives no thresholds, so these are ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.interpret.entries import StudiedModel
from routebench_dataset.report.interpret.learned import contrast_title, edit_title
from routebench_dataset.report.interpret.readouts import MULTI, SINGLE, BehaviourName, Readout
from routebench_dataset.report.labels import same_model
from routebench_dataset.report.table import Cell, Number, Rows, number
from routebench_dataset.results.figures import Estimate
from routebench_dataset.results.interpret import ChosenEdit, PatchSelectivity, StudyEstimates
from routebench_dataset.results.model import ModelDescription

# A route that ignores the regime reaches the swapped one's at most p(1 − p) of the time.
SENSITIVITY = 25
CONSISTENCY = 90
OVER_CONTROLS = 10
EDITABILITY = "Causal editability"


@dataclass(frozen=True)
class Threshold:
    name: str
    figure: Number | None
    above: float

    @property
    def passed(self) -> bool | None:
        """None if the interval straddles the threshold."""
        if self.figure is None or self.figure.interval is None:
            return None
        low, high = self.figure.interval
        return True if low > self.above else False if high <= self.above else None

    def __str__(self) -> str:
        shown = self.figure.in_full() if self.figure else "unknown"
        return f"{self.name} {shown}, needs over {self.above}"


@dataclass(frozen=True)
class Criterion:
    name: str
    tests: list[Threshold]
    instrument: str = ""
    """The edit that a verdict on editability rests on."""


@dataclass(frozen=True)
class Evidence:
    """All that was measured of one model: its scores, a study of it, or both."""

    label: str
    model: ModelDescription
    scored: ScoredPredictor | None
    study: StudiedModel | None

    @property
    def readouts(self) -> list[Readout]:
        return [SINGLE, MULTI] if self.behaviour("route_f1_multi") else [SINGLE]

    def behaviour(self, name: BehaviourName) -> Number | None:
        scored = self.scored.figures[name] if self.scored else None
        studied = self.study.figures["behaviour"][name] if self.study else None
        return number(scored or studied)

    def criteria(self, readout: Readout) -> list[Criterion]:
        necessity = [
            Threshold("Gap closed within contrasts", self.behaviour("gap_closed_within"), 0),
            Threshold("sensitivity", self.behaviour(readout.sensitivity), SENSITIVITY),
        ]
        invariance = [Threshold("Consistency", self.behaviour(readout.consistency), CONSISTENCY)]
        return [
            Criterion("Structural necessity", necessity),
            Criterion("Nuisance invariance", invariance),
            *(
                instruments(self.study.figures, readout)
                if self.study
                else [Criterion(EDITABILITY, _edit_tests(None))]
            ),
        ]


def instruments(study: StudyEstimates, readout: Readout) -> list[Criterion]:
    """Causal editability, by the patch of mean differences, and by the learned patch in each contrast."""
    patching = study["patching"]
    name = ""  # a result of the first release does not say where it edited, and its row stays as it was
    if "positions" in patching:
        edit = ChosenEdit(layer=patching["layer"], positions=patching["positions"], rank=patching["rank"])
        name = f"Mean-difference patch ({edit_title(edit)})"
    criteria = [Criterion(EDITABILITY, _edit_tests(patching["selectivity"].get(readout.key)), name)]
    for contrast, readouts in study["learned"]["selectivity"].items() if "learned" in study else ():
        own, title = readouts[readout.key], contrast_title(contrast)
        unrelated = Threshold(
            "the lead with an unrelated source", number(own["unrelated_over_controls"]), OVER_CONTROLS
        )
        name = f"Learned patch in {title} ({edit_title(study['learned']['chosen'][contrast]['matched'])})"
        criteria.append(Criterion(f"{EDITABILITY}, learned, {title}", [*_edit_tests(own), unrelated], name))
    return criteria


def _edit_tests(edit: PatchSelectivity[Estimate | None] | None) -> list[Threshold]:
    over_controls, over_damage = (edit["over_controls"], edit["over_damage"]) if edit else (None, None)
    return [
        Threshold("Target flip less the best control’s", number(over_controls), OVER_CONTROLS),
        Threshold("target flip less lost retention", number(over_damage), 0),
    ]


def gather_evidence(entries: Sequence[ScoredPredictor], studies: Sequence[StudiedModel]) -> list[Evidence]:
    """`entries` and `studies` are of one config. A study goes with the entries that have its weights."""
    models = []
    for entry in (entry for entry in entries if entry.is_main):
        own = [study for study in studies if same_model(study.model, entry.model)]
        study = max(own, key=lambda study: "learned" in study.figures, default=None)
        models.append(Evidence(entry.label, entry.model, entry, study))
    joined = [evidence.study for evidence in models]
    return models + [Evidence(own.label, own.model, None, own) for own in studies if own not in joined]


def verdicts(config: str, entries: Sequence[ScoredPredictor], studies: Sequence[StudiedModel]) -> Rows:
    rows = [row for evidence in gather_evidence(entries, studies) for row in _rows(config, evidence)]
    return ["Model", "Criterion", "Verdict", "Readout", "Evidence (95% interval)"], rows


def judge(tests: Sequence[Threshold]) -> str:
    outcomes = [test.passed for test in tests]
    if False in outcomes:
        return "Not met"
    if all(outcomes):
        return "Met"
    return "Undecided" if all(test.figure for test in tests) else "Not measured"


def _rows(config: str, evidence: Evidence) -> Iterator[list[Cell]]:
    readouts = evidence.readouts
    run = evidence.scored.run if evidence.scored else None
    for by_readout in zip(*map(evidence.criteria, readouts), strict=True):
        for readout, criterion in zip(readouts, by_readout, strict=True):
            verdict, reasons = judge(criterion.tests), "; ".join(map(str, criterion.tests)) + "."
            if criterion.instrument:
                reasons = f"{criterion.instrument}. {reasons}"
            if criterion.name == "Nuisance invariance":
                if evidence.model.get("encoding") == "rows":
                    verdict = "By construction" if verdict == "Met" else verdict
                    reasons += " A rows model never sees the format."
                elif run and (identical := run.get("identical_nuisance_pairs")):
                    reasons += f" {identical:.0f}% of the pairs tokenize alike, and must agree."
            if (
                verdict == "Not measured" and not evidence.study
            ):  # a study measures all that the criteria need
                reasons += f" To measure it: routebench interpret MODEL --config {config} --json"
            yield [evidence.label, criterion.name, verdict, readout.title, reasons]
