"""The paper's three grounding criteria, judged by intervals. It gives no thresholds, so these are ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.interpret.entries import StudiedModel
from routebench_dataset.report.interpret.readouts import MULTI, SINGLE, BehaviourName, Readout
from routebench_dataset.report.table import Cell, Number, Rows, number
from routebench_dataset.results.model import ModelDescription

# A route that ignores the regime reaches the swapped one's at most p(1 − p) of the time.
SENSITIVITY = 25
CONSISTENCY = 90
OVER_CONTROLS = 10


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
class Evidence:
    """All that was measured of one model: its scores, a study of it, or both."""

    label: str
    model: ModelDescription
    scored: ScoredPredictor | None
    study: StudiedModel | None

    def behaviour(self, name: BehaviourName) -> Number | None:
        scored = self.scored.figures[name] if self.scored else None
        studied = self.study.figures["behaviour"][name] if self.study else None
        return number(scored or studied)

    def criteria(self, readout: Readout) -> dict[str, list[Threshold]]:
        edit = self.study.figures["patching"]["selectivity"].get(readout.key) if self.study else None
        over_controls, over_damage = (edit["over_controls"], edit["over_damage"]) if edit else (None, None)
        return {
            "Structural necessity": [
                Threshold("Gap closed within contrasts", self.behaviour("gap_closed_within"), 0),
                Threshold("sensitivity", self.behaviour(readout.sensitivity), SENSITIVITY),
            ],
            "Nuisance invariance": [
                Threshold("Consistency", self.behaviour(readout.consistency), CONSISTENCY)
            ],
            "Causal editability": [
                Threshold("Target flip less the best control’s", number(over_controls), OVER_CONTROLS),
                Threshold("target flip less lost retention", number(over_damage), 0),
            ],
        }


def verdicts(config: str, entries: Sequence[ScoredPredictor], studies: Sequence[StudiedModel]) -> Rows:
    """`entries` and `studies` are of one config. A study goes with the entries that have its weights."""
    models = []
    for entry in (entry for entry in entries if entry.is_main):
        study = next((study for study in studies if _same_model(study.model, entry.model)), None)
        models.append(Evidence(entry.label, entry.model, entry, study))
    joined = [evidence.study for evidence in models]
    models += [Evidence(study.label, study.model, None, study) for study in studies if study not in joined]
    rows = [row for evidence in models for row in _rows(config, evidence)]
    return ["Model", "Criterion", "Verdict", "Readout", "Evidence (95% interval)"], rows


def judge(tests: Sequence[Threshold]) -> str:
    outcomes = [test.passed for test in tests]
    if False in outcomes:
        return "Not met"
    if all(outcomes):
        return "Met"
    return "Undecided" if all(test.figure for test in tests) else "Not measured"


def _same_model(a: ModelDescription, b: ModelDescription) -> bool:
    """`weights` hashes only a sample of them, but results of the first release have no `checksum`."""
    key = "checksum" if "checksum" in a and "checksum" in b else "weights"
    return key in a and all(a.get(name) == b.get(name) for name in (key, "dtype", "chat"))


def _rows(config: str, evidence: Evidence) -> Iterator[list[Cell]]:
    readouts = [SINGLE, MULTI] if evidence.behaviour("route_f1_multi") else [SINGLE]
    run = evidence.scored.run if evidence.scored else None
    for criterion in evidence.criteria(SINGLE):
        for readout in readouts:
            tests = evidence.criteria(readout)[criterion]
            verdict, reasons = judge(tests), "; ".join(map(str, tests)) + "."
            if criterion == "Nuisance invariance":
                if evidence.model.get("encoding") == "rows":
                    verdict = "By construction" if verdict == "Met" else verdict
                    reasons += " A rows model never sees the format."
                elif run and (identical := run.get("identical_nuisance_pairs")):
                    reasons += f" {identical:.0f}% of the pairs tokenize alike, and must agree."
            if (
                verdict == "Not measured" and not evidence.study
            ):  # a study measures all that the criteria need
                reasons += f" To measure it: routebench interpret MODEL --config {config} --json"
            yield [evidence.label, criterion, verdict, readout.title, reasons]
