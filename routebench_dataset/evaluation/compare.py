"""`routebench compare`: how do two models differ on the same questions?"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from routebench_dataset import migrate
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answers import SavedAnswers
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.marks import in_order, marks_of_answers
from routebench_dataset.results.compare import ComparedFile, CompareResult, Differences
from routebench_dataset.results.selectivity import conditions_of, leading_metric
from routebench_dataset.scoring.routing import routing_differences
from routebench_dataset.scoring.selectivity import score_selectivity, selectivity_differences

# What the rest of a run's questions decide, and what only one of two episode files may have been asked.
MAY_DIFFER = ("twin_id", "untrained", "extra_solver_predictions")


def compare(
    a: StrPath,
    b: StrPath,
    *,
    data: StrPath | None = None,
    categories_file: StrPath | None = None,
    seed: int | None = None,
    queues: tuple[str, str] | Sequence[str] | None = None,
    question_template: str | None = None,
    untrained: int | None = None,
) -> CompareResult:
    """Give the paired difference of each metric between two files of saved answers.

    Args:
        a: A file that `eval rules` or `eval episodes` wrote with --save.
        b: Another, of the same questions.
        data: For a file of the first release, the folder or Hub namespace that it was asked from.
        categories_file: For a file of the first release, the categories that it was asked about.
        seed: For a file of the first release, the seed that drew its rules.
        queues: For a file of the first release, its two queue names.
        question_template: For a file of the first release, its wording.
        untrained: For a file of the first release, how many of its last categories were the control, or 0.

    Returns:
        The `differences`, each B less A with its interval, and the `most_different` categories or regimes.
        `unlike` lists the differences that may come from how each file was measured.

    Raises:
        InputError: A file holds no saved answers, the two answer different questions, a file of the first
            release needs an option that is missing, or an option is not needed.
    """
    files = [SavedAnswers.read(a), SavedAnswers.read(b)]
    _check_same_ids(*files)
    first, second = migrate.with_references(
        files,
        data=data,
        categories_file=categories_file,
        seed=seed,
        queues=queues,
        question_template=question_template,
        untrained=untrained,
    )
    if first.benchmark == "rules":
        rows = _shared_references(first, second)
        differences = selectivity_differences(rows, first.column("prediction"), second.column("prediction"))
        leading = _leading(rows, first)
    else:
        differences, leading = _episode_differences(first, second), ["nrmse"]
    return {
        **Format.COMPARE.tag,
        "benchmark": first.benchmark,
        "questions": len(first.lines),
        "a": _described(first),
        "b": _described(second),
        "unlike": _unlike(differences["differences"], first, second),
        "leading": [name for name in leading if name in differences["differences"]],
        **differences,
    }


def _check_same_ids(a: SavedAnswers, b: SavedAnswers) -> None:
    if a.benchmark != b.benchmark:
        raise InputError(
            f"{a.path} answers {a.benchmark} and {b.path} answers {b.benchmark}. Give two of one benchmark."
        )
    for one, other in ((a, b), (b, a)):
        if alone := [key for key in one.lines if key not in other.lines]:
            raise InputError(
                f"The files answer different questions: {other.path} lacks {len(alone):,} of the "
                f"{len(one.lines):,} in {one.path}, such as {alone[0]}. "
                "Run both to the end, with the same options."
            )


def _shared_references(a: SavedAnswers, b: SavedAnswers) -> list[dict[str, Any]]:
    """The rows that score both files. An id alone is not enough: its words or its right answer may differ."""
    rows = []
    for key, first in a.lines.items():
        second = b.lines[key]
        # An episode's hash also says whether its extra queries were asked. Its numbers identify it instead.
        reworded = a.benchmark == "rules" and first.get("question") != second.get("question")
        if reworded or not _alike(first["reference"], second["reference"]):
            what = "wording" if reworded else "right answer or settings"
            raise InputError(
                f"The files answer different questions: the {what} of {key} is not the same in {a.path} "
                f"and {b.path}. Run both with the same data, seed and options."
            )
        rows.append({"id": key} | second["reference"] | first["reference"])
    return rows


def _alike(a: Any, b: Any) -> bool:
    """Equal, to within the rounding of another CPU."""
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_alike(a.get(key), b.get(key)) for key in a.keys() | b.keys() if key not in MAY_DIFFER)
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6)
    return bool(a == b)


def _episode_differences(a: SavedAnswers, b: SavedAnswers) -> Differences:
    """The metrics of the extra queries are compared only if both were asked them."""
    rows = _shared_references(a, b)
    extra = all(all(file.column("extra_predictions").values()) for file in (a, b))
    first, second = (
        (file.column("prediction"), rows, file.column("extra_predictions") if extra else None)
        for file in (a, b)
    )
    return routing_differences(first, second)


def _leading(rows: Sequence[dict[str, Any]], saved: SavedAnswers) -> list[str]:
    trained = [row for row in rows if not row.get("untrained")]
    predictions = [saved.lines[row["id"]]["prediction"] for row in trained]
    conditions = conditions_of(score_selectivity(predictions, trained, allow_unanswered=True))
    return [f"{name}.{leading_metric(name, condition)}" for name, condition in conditions.items()]


def _unlike(names: Iterable[str], a: SavedAnswers, b: SavedAnswers) -> dict[str, list[str]]:
    """A mark may hold in some conditions only, so each is compared apart. Episodes have no conditions."""
    differing: dict[str, set[str]] = {}
    for saved in (a, b):
        by_condition: dict[str, list[dict[str, Any]]] = {}
        for line in saved.lines.values():
            by_condition.setdefault(line["reference"].get("condition", ""), []).append(line)
        for condition, lines in by_condition.items():
            differing[condition] = differing.get(condition, set()) ^ set(marks_of_answers(lines))
    return {
        name: in_order(marks)
        for name in names
        if (marks := differing.get(name.removeprefix("untrained.").partition(".")[0], differing.get("")))
    }


def _described(saved: SavedAnswers) -> ComparedFile:
    lines = saved.lines.values()
    return {
        "file": str(saved.path),
        "unanswered": list(saved.column("prediction").values()).count(None),
        "marks": marks_of_answers(lines),
        "snapshots": sorted({line.get("measured", {}).get("snapshot") for line in lines} - {None}),
    }
