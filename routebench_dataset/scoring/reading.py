"""What the pattern across conditions means, in one line."""

from collections.abc import Mapping, Sequence

from routebench_dataset.results.selectivity import ConditionScores, is_crossed
from routebench_dataset.rules.questions import RETRIEVAL
from routebench_dataset.scoring.selectivity_answers import AnsweredQuestion
from routebench_dataset.scoring.shortcut_reach import ShortcutReach, is_group_guess, shortcut_reach
from routebench_dataset.statistics import MIN_CATEGORIES

STORAGE = ("cloze", "retrieval_property", "retrieval_rule")
# A condition shows something if its interval excludes chance and it covers this share of the way to perfect.
MIN_EFFECT = 0.15
# A smaller effect is called chance only if its interval rules out this share.
LARGE_EFFECT = 0.5


def read_pattern(
    conditions: Mapping[str, ConditionScores], answers: Mapping[str, Sequence[AnsweredQuestion]]
) -> str:
    return _read_conditions(conditions, answers) + _read_crossed(conditions.get("direct"))


def _read_crossed(direct: ConditionScores | None) -> str:
    """The verdict rests on accuracy, which ignoring the noun cannot raise. Plain selectivity it can."""
    if direct is None or not is_crossed(direct):
        return ""
    directed, plain = (f"{direct[key] or 0:z.2f}" for key in ("selectivity_directed", "selectivity"))
    caution = f"; the plain one ({plain}) also credits ignoring the noun" if plain != directed else ""
    return f" Directed selectivity is {directed}{caution}."


def _read_conditions(
    conditions: Mapping[str, ConditionScores], answers: Mapping[str, Sequence[AnsweredQuestion]]
) -> str:
    signs = {}
    for name, figures in conditions.items():
        if (interval := figures["intervals"]["accuracy"]) is None:
            return f"Fewer than {MIN_CATEGORIES} categories give no interval, so the pattern cannot be read."
        signs[name] = _sign(figures, interval)
    if signs.get("direct") == 1:
        return _read_use(shortcut_reach(answers["direct"]))
    # A table of the trained cases completes records too, so cloze shows a stored rule only by beating it.
    looked_up = signs.get("cloze") == 1 and not shortcut_reach(answers["cloze"]).beats_look_up
    if looked_up:
        signs["cloze"] = None
    # In a crossed group two of four properties decide, which lifts retrieval with no rule tied to a noun.
    guessed = [name for name in RETRIEVAL if signs.get(name) == 1 and is_group_guess(answers[name])]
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


def _read_use(reach: ShortcutReach) -> str:
    """For a direct condition that is above chance."""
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


def _sign(figures: ConditionScores, accuracy_interval: list[float]) -> int | None:
    """1 for clearly above chance, -1 for clearly below, 0 for near it, and None if it could be either."""
    # The sign comes from accuracy: a coin has accuracy 0.5, but a directed selectivity of −0.5.
    chance, (low, high) = figures["chance"], accuracy_interval
    accuracy, selectivity = figures["accuracy"] or 0, figures.get("selectivity", 1) or 0
    effect = min(abs(accuracy - chance) / (1 - chance), selectivity)
    if effect < MIN_EFFECT:
        return 0 if (high - chance) / (1 - chance) < LARGE_EFFECT else None
    return int(low > chance) - int(high < chance) or None
