"""Whether a shortcut would score as well as some answers do, on the very questions that were asked.

The rows say which cases were trained and which categories are twins, so nothing else is needed.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from routebench_dataset.scoring.selectivity_answers import AnsweredQuestion, group_by
from routebench_dataset.statistics import bounded_interval, mostly_positive

# Two different rules disagree on half of the 16 cases or more, and there one answer cannot suit both twins.
NOUN_BLIND_ACCURACY = 0.75


class ShortcutReach(NamedTuple):
    look_up: float
    """The held-out accuracy of the nearest trained case, with whichever way of breaking ties suits it."""
    beats_look_up: bool
    tells_twins_apart: bool
    """True too if no twins were asked."""


def nearest_votes(assignment: int, trained: Mapping[int, str]) -> list[str]:
    """The queues of the trained cases that differ from an assignment in the fewest properties."""
    distances = {case: (case ^ assignment).bit_count() for case in trained}
    least = min(distances.values(), default=0)
    return [queue for case, queue in trained.items() if distances[case] == least]


def shortcut_reach(answers: Sequence[AnsweredQuestion]) -> ShortcutReach:
    """For the answers of one which-queue condition."""
    categories = group_by(answers, "category_id")
    queues = sorted({choice for answer in answers for choice in answer.row["choices"]})
    asked = [own for own in categories.values() if any(answer.row["held_out"] for answer in own)]
    accuracies = [fmean(answer.right for answer in own if answer.row["held_out"]) for own in asked]
    by_tie_break = [[_look_up_accuracy(own, queue) for own in asked] for queue in queues]
    look_up = max(map(fmean, by_tie_break))
    leads = [own - fmean(others) for own, *others in zip(accuracies, *by_tie_break, strict=True)]
    beats_look_up = fmean(accuracies) > look_up and mostly_positive(leads)
    return ShortcutReach(look_up, beats_look_up, _tells_twins_apart(categories))


def is_group_guess(answers: Sequence[AnsweredQuestion]) -> bool:
    """Whether the choices of a retrieval condition never settle it, and a guess from them does as well."""
    alike: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for answer in answers:
        alike[answer.row["order"], *answer.row["choices"]][answer.row["answer"]] += 1
    if any(len(counts) == 1 for counts in alike.values()):
        return False
    best_guess = sum(max(counts.values()) for counts in alike.values()) / len(answers)
    categories = group_by(answers, "category_id").values()
    accuracy = bounded_interval(fmean(answer.right for answer in own) for own in categories)
    return accuracy is None or accuracy[0] <= best_guess


def _look_up_accuracy(category: Sequence[AnsweredQuestion], on_ties: str) -> float:
    trained = {answer.assignment: answer.row["answer"] for answer in category if not answer.row["held_out"]}

    def is_right(answer: AnsweredQuestion) -> bool:
        votes = nearest_votes(answer.assignment, trained)
        chosen = max(answer.row["choices"], key=lambda queue: (votes.count(queue), queue == on_ties))
        return chosen == answer.row["answer"]

    return fmean(is_right(answer) for answer in category if answer.row["held_out"])


def _tells_twins_apart(categories: Mapping[str, Sequence[AnsweredQuestion]]) -> bool:
    pairs = [
        fmean(answer.right for answer in [*own, *twin])
        for own in categories.values()
        if (twin := categories.get(own[0].row.get("twin_id") or ""))
    ]
    return not pairs or fmean(pairs) > NOUN_BLIND_ACCURACY
