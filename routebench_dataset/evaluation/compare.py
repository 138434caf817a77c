"""`routebench compare`: how do two models differ on the same questions?"""

from collections.abc import Iterable, Sequence
from typing import Any

from routebench_dataset.errors import InputError, check_integer
from routebench_dataset.evaluation.answers import SavedAnswers, check_same_ids, shared_references
from routebench_dataset.evaluation.rebuild_references import with_episodes, with_questions
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.marks import in_order, marks_of_answers
from routebench_dataset.results.compare import ComparedFile, CompareResult, Differences
from routebench_dataset.results.selectivity import conditions_of, leading_metric
from routebench_dataset.rules.load import choose_rules
from routebench_dataset.rules.questions import TEMPLATE
from routebench_dataset.scoring.routing import routing_differences
from routebench_dataset.scoring.selectivity import score_selectivity, selectivity_differences


def compare(
    a: StrPath,
    b: StrPath,
    *,
    data: StrPath | None = None,
    categories_file: StrPath | None = None,
    seed: int | None = None,
    queues: tuple[str, str] | Sequence[str] | None = None,
    question_template: str | None = None,
    untrained: int = 0,
) -> CompareResult:
    """Give the paired difference of each figure between two files of saved answers.

    Args:
        a: A file that `eval rules` or `eval episodes` wrote with --save.
        b: Another, of the same questions.
        data: For a file of the first release, the folder or Hub namespace that it was asked from.
        categories_file: For a file of the first release, the categories that it was asked about.
        seed: For a file of the first release, the seed that drew its rules.
        queues: For a file of the first release, its two queue names.
        question_template: For a file of the first release, its wording.
        untrained: For a file of the first release, how many of its last categories were the control.

    Returns:
        The `differences`, each B less A with its interval, and the `most_different` categories or regimes.
        `unlike` lists the differences that may come from how each file was measured.

    Raises:
        InputError: A file holds no saved answers, the two answer different questions, a file of the first
            release needs an option that is missing, or an option is not needed.
    """
    files = [SavedAnswers.read(a), SavedAnswers.read(b)]
    check_same_ids(*files)
    check_integer("The number of untrained categories", untrained, 0)
    _check_needed(
        files,
        data=data,
        categories_file=categories_file,
        seed=seed,
        queues=queues,
        question_template=question_template,
        untrained=untrained or None,
    )
    if files[0].benchmark == "rules":
        rules, template = choose_rules(data, categories_file, seed, queues), question_template or TEMPLATE
        first, second = (
            f if f.has_references else with_questions(f, rules, template, untrained) for f in files
        )
        rows = shared_references(first, second)
        differences = selectivity_differences(rows, first.column("prediction"), second.column("prediction"))
        leading = _leading(rows, first)
    else:
        first, second = (file if file.has_references else with_episodes(file, data) for file in files)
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


def _check_needed(files: Sequence[SavedAnswers], **options: Any) -> None:
    for name in (name for name, value in options.items() if value is not None):
        if all(file.has_references for file in files):
            raise InputError(f"{name} has no effect: both files hold their right answers. Leave it out.")
        if files[0].benchmark == "episodes" and name != "data":
            raise InputError(f"{name} does not apply to files of episodes. Leave it out.")


def _episode_differences(a: SavedAnswers, b: SavedAnswers) -> Differences:
    """The figures of the further queries are compared only if both were asked them."""
    rows = shared_references(a, b)
    further = all(all(file.column("extra_predictions").values()) for file in (a, b))
    first, second = (
        (file.column("prediction"), rows, file.column("extra_predictions") if further else None)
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
        "snapshots": sorted({own for line in lines if (own := line.get("measured", {}).get("snapshot"))}),
    }
