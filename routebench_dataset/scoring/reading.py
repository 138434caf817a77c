"""The `reading` of a selectivity result: one line on whether the rule is stored, and whether it is used.

Beating chance is not enough, so each claim is also checked against what a shortcut would score on the same
questions. The rows say which cases were trained and which categories are twins, so nothing else is needed.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from routebench_dataset.results.selectivity import ConditionScores, is_crossed
from routebench_dataset.rules.questions import RETRIEVAL
from routebench_dataset.scoring.selectivity_inputs import AnsweredQuestion, group_by
from routebench_dataset.statistics import MIN_CATEGORIES, bounded_interval, mostly_positive

# Two different rules disagree on half of the 16 cases or more, and there one answer cannot suit both twins.
NOUN_BLIND_ACCURACY = 0.75
STORAGE = ("cloze", "retrieval_property", "retrieval_rule")
# A condition shows something if its interval excludes chance and it covers this share of the way to perfect.
MIN_EFFECT = 0.15
# A smaller effect is called chance only if its interval rules out this share.
LARGE_EFFECT = 0.5


class ShortcutReach(NamedTuple):
    look_up: float
    """The held-out accuracy of the nearest trained case, with whichever way of breaking ties suits it."""
    beats_look_up: bool
    tells_twins_apart: bool
    """True too if no twins were asked."""


def read_pattern(
    conditions: Mapping[str, ConditionScores], answers: Mapping[str, Sequence[AnsweredQuestion]]
) -> str:
    """The reading, from each condition's scores and answers."""
    return _read_conditions(conditions, answers) + _read_crossed(conditions.get("direct"))


def _read_crossed(direct: ConditionScores | None) -> str:
    """The verdict rests on accuracy, which ignoring the noun cannot raise. It can raise plain selectivity."""
    if direct is None or not is_crossed(direct):
        return ""
    directed, plain = (f"{direct[key] or 0:z.2f}" for key in ("selectivity_directed", "selectivity"))
    caution = f"; the plain one ({plain}) also credits ignoring the noun" if plain != directed else ""
    return f" Directed selectivity is {directed}{caution}."


def _read_conditions(
    conditions: Mapping[str, ConditionScores], answers: Mapping[str, Sequence[AnsweredQuestion]]
) -> str:
    signs = {}
    for name, metrics in conditions.items():
        if (interval := metrics["intervals"]["accuracy"]) is None:
            return f"Fewer than {MIN_CATEGORIES} categories give no interval, so the pattern cannot be read."
        signs[name] = _sign(metrics, interval)
    if signs.get("direct") == 1:
        return _read_use(_shortcut_reach(answers["direct"]))
    if tabled := [name for name in ("direct", "cloze") if name in signs and _is_table(conditions[name])]:
        seen, held_out = (conditions[tabled[0]][key] or 0 for key in ("accuracy_seen", "accuracy"))
        return (
            f"The model has learned a table, and no rule: {tabled[0]} gets {seen:.2f} of the seen cases, and "
            f"{held_out:.2f} of the held-out ones."
        )
    # A table of the trained cases completes records too, so cloze shows a stored rule only by beating it.
    looked_up = signs.get("cloze") == 1 and not _shortcut_reach(answers["cloze"]).beats_look_up
    if looked_up:
        signs["cloze"] = None
    # In a crossed group two of four properties decide, which lifts retrieval with no rule tied to a noun.
    guessed = [name for name in RETRIEVAL if signs.get(name) == 1 and _is_group_guess(answers[name])]
    signs |= dict.fromkeys(guessed)
    stored = ", ".join(name for name in STORAGE if signs.get(name) == 1)
    if signs.get("direct") == -1:
        return "The rule is used backwards: direct follows the deciding property the wrong way round."
    if unsure := [name for name in ("direct", "gold") if signs.get(name, 0) is None]:
        start = f"The rule is stored ({stored}). " if stored else ""
        return f"{start}Too few categories agree to tell whether {unsure[0]} differs from chance."
    if signs.get("gold", 1) != 1:
        start = f"The rule is stored ({stored}), but gold" if stored else "Gold"
        level = "at" if signs["gold"] == 0 else "below"
        return f"{start} is {level} chance, so a null result on direct says nothing."
    if stored and "direct" in signs:
        recalled = " Recalling it first (self) helps." if signs.get("self") == 1 else ""
        return f"The rule is stored ({stored}) but not used: direct is at chance.{recalled}"
    if stored:
        return f"The rule is stored ({stored}). Ask direct to learn whether it is used."
    if looked_up:
        return "The rule may not be stored: cloze is above chance, but within a look-up table's reach."
    if guessed:
        return f"The rule may not be stored: {guessed[0]} is above chance, but within reach without the noun."
    if unsure := [name for name in STORAGE if signs.get(name, 0) is None]:
        return f"Too few categories agree to tell whether the rule is stored ({unsure[0]})."
    if "gold" in signs and signs.keys() & set(STORAGE):
        return "The rule is not stored: the model applies a rule that it is shown (gold), and retrieves none."
    return "These conditions cannot tell whether the rule is stored. Ask direct, gold and cloze or retrieval."


def _is_table(metrics: ConditionScores) -> bool:
    """Whether most of the seen cases are learned, and the held-out ones are at chance."""
    seen, held_out = metrics["intervals"].get("accuracy_seen"), metrics["intervals"]["accuracy"]
    if seen is None or held_out is None:
        return False
    if (selectivity := metrics["intervals"].get("selectivity_held_out")) and selectivity[0] > 0:
        return False  # the deciding property shows, though accuracy is too uncertain to say so
    leads = ((one["accuracy_seen"] or 0) - (one["accuracy"] or 0) for one in metrics["per_category"].values())
    chance = metrics["chance"]
    learned = chance + LARGE_EFFECT * (1 - chance)
    far_apart = held_out[1] < learned <= (metrics["accuracy_seen"] or 0)
    return far_apart and held_out[0] <= chance < seen[0] and mostly_positive(leads)


def _read_use(reach: ShortcutReach) -> str:
    """The reading when the direct condition is above chance."""
    if reach.look_up == 1:
        return (
            "Direct is above chance, but these questions cannot show a rule: a look-up table gets all right."
        )
    if not reach.beats_look_up:
        return (
            "The rule is at most partly used: direct is above chance, but within a look-up table's reach "
            f"(accuracy {reach.look_up:.2f} on these questions)."
        )
    if not reach.tells_twins_apart:
        return (
            "Rules are used, but not tied to their nouns: direct beats a look-up table, "
            "yet on twins it is within the reach of an answerer that ignores the noun."
        )
    return "The rule is stored and used: direct is above chance, and above a look-up table."


def _sign(metrics: ConditionScores, accuracy_interval: list[float]) -> int | None:
    """1 for clearly above chance, -1 for clearly below, 0 for near it, and None if it could be either."""
    # The sign comes from accuracy: a coin has accuracy 0.5, but a directed selectivity of −0.5.
    chance, (low, high) = metrics["chance"], accuracy_interval
    accuracy, selectivity = metrics["accuracy"] or 0, metrics.get("selectivity", 1) or 0
    effect = min(abs(accuracy - chance) / (1 - chance), selectivity)
    if effect < MIN_EFFECT:
        return 0 if (high - chance) / (1 - chance) < LARGE_EFFECT else None
    return int(low > chance) - int(high < chance) or None


def nearest_votes(assignment: int, trained: Mapping[int, str]) -> list[str]:
    """The queues of the trained cases that differ from an assignment in the fewest properties."""
    distances = {case: (case ^ assignment).bit_count() for case in trained}
    least = min(distances.values(), default=0)
    return [queue for case, queue in trained.items() if distances[case] == least]


def _shortcut_reach(answers: Sequence[AnsweredQuestion]) -> ShortcutReach:
    """Compare the answers of one which-queue condition with a look-up table, and with ignoring the noun."""
    categories = group_by(answers, "category_id")
    queues = sorted({choice for answer in answers for choice in answer.row["choices"]})
    asked = [group for group in categories.values() if any(answer.row["held_out"] for answer in group)]
    accuracies = [fmean(answer.right for answer in group if answer.row["held_out"]) for group in asked]
    by_tie_break = [[_look_up_accuracy(group, queue) for group in asked] for queue in queues]
    look_up = max(map(fmean, by_tie_break))
    leads = [accuracy - fmean(others) for accuracy, *others in zip(accuracies, *by_tie_break, strict=True)]
    beats_look_up = fmean(accuracies) > look_up and mostly_positive(leads)
    return ShortcutReach(look_up, beats_look_up, _tells_twins_apart(categories))


def _is_group_guess(answers: Sequence[AnsweredQuestion]) -> bool:
    """Whether the choices of a retrieval condition never settle it, and a guess from them does as well."""
    alike: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for answer in answers:
        alike[answer.row["order"], *answer.row["choices"]][answer.row["answer"]] += 1
    if any(len(counts) == 1 for counts in alike.values()):
        return False
    best_guess = sum(max(counts.values()) for counts in alike.values()) / len(answers)
    categories = group_by(answers, "category_id").values()
    accuracy = bounded_interval(fmean(answer.right for answer in group) for group in categories)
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
        fmean(answer.right for answer in [*group, *twin])
        for group in categories.values()
        if (twin := categories.get(group[0].row.get("twin_id") or ""))
    ]
    return not pairs or fmean(pairs) > NOUN_BLIND_ACCURACY
