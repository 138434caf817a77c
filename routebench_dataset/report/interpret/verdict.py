"""The paper's three grounding criteria, judged by intervals. It gives no thresholds, so these are ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.interpret.tables import READOUTS
from routebench_dataset.report.results import Result
from routebench_dataset.report.table import Cell, Figures, Number, Rows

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


def verdicts(config: str, entries: Sequence[ScoredPredictor], studies: Sequence[tuple[str, Result]]) -> Rows:
    """`entries` and `studies` are of one config. A study goes with the entries that have its weights."""
    rows: list[list[Cell]] = []
    joined = []
    for entry in (entry for entry in entries if entry.is_main):
        own = [(label, s) for label, s in studies if _identity(s) == _identity(entry.source)]
        joined += own[:1]
        study = Figures.of(own[0][1] if own else None)
        rows += _rows(config, entry.label, entry.source, entry.figures, study)
    for label, result in studies:
        if (label, result) not in joined:
            rows += _rows(config, label, result, Figures(None), Figures.of(result))
    return ["Model", "Criterion", "Verdict", "Readout", "Evidence (95% interval)"], rows


def judge(tests: Sequence[Threshold]) -> str:
    outcomes = [test.passed for test in tests]
    if False in outcomes:
        return "Not met"
    if all(outcomes):
        return "Met"
    return "Undecided" if all(test.figure for test in tests) else "Not measured"


def _identity(result: Result) -> object:
    model = result["model"]
    return (model["weights"], model.get("dtype"), model.get("chat")) if "weights" in model else object()


def _rows(config: str, label: str, source: Result, scores: Figures, study: Figures) -> Iterator[list[Cell]]:
    def behaviour(key: str) -> Number | None:
        return (scores[key] or study["behaviour"][key]).number()

    def criteria(readout: str) -> dict[str, list[Threshold]]:
        suffix, edit = "_multi" * (readout == "multi"), study["patching"]["selectivity"][readout]
        return {
            "Structural necessity": [
                Threshold("Gap closed within contrasts", behaviour("gap_closed_within"), 0),
                Threshold("sensitivity", behaviour(f"regime_sensitivity{suffix}"), SENSITIVITY),
            ],
            "Nuisance invariance": [
                Threshold("Consistency", behaviour(f"nuisance_consistency{suffix}"), CONSISTENCY)
            ],
            "Causal editability": [
                Threshold(
                    "Target flip less the best control’s", edit["over_controls"].number(), OVER_CONTROLS
                ),
                Threshold("target flip less lost retention", edit["over_damage"].number(), 0),
            ],
        }

    readouts = list(READOUTS)[: 1 + bool(behaviour("route_f1_multi"))]
    for criterion in criteria("single"):
        for readout in readouts:
            tests = criteria(readout)[criterion]
            verdict, evidence = judge(tests), "; ".join(map(str, tests)) + "."
            if criterion == "Nuisance invariance":
                if source["model"].get("encoding") == "rows":
                    verdict = "By construction" if verdict == "Met" else verdict
                    evidence += " A rows model never sees the format."
                elif identical := source.get("identical_nuisance_pairs"):
                    evidence += f" {identical:.0f}% of the pairs tokenize alike, and must agree."
            if verdict == "Not measured" and not study:  # a study measures everything that the criteria need
                evidence += f" To measure it: routebench interpret MODEL --config {config} --json"
            yield [label, criterion, verdict, READOUTS[readout], evidence]
