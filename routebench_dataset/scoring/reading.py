"""What the pattern across conditions means, in one line."""

from collections.abc import Mapping

from routebench_dataset.results.selectivity import ConditionScores
from routebench_dataset.rules.splits import MAX_LOOKUP_ACCURACY

STORAGE = ("cloze", "retrieval_property", "retrieval_rule")
# A condition shows something if its interval excludes chance and it covers this share of the way to perfect.
MIN_EFFECT = 0.15


def read_pattern(conditions: Mapping[str, ConditionScores]) -> str:
    signs = {}
    for name, figures in conditions.items():
        if (interval := figures["intervals"]["accuracy"]) is None:
            return "One category gives no interval, so the pattern cannot be read."
        signs[name] = _sign(figures, interval)
    stored = ", ".join(name for name in STORAGE if signs.get(name) == 1)
    if signs.get("direct") == 1:
        if (conditions["direct"]["accuracy"] or 0) <= MAX_LOOKUP_ACCURACY:
            return "The rule is partly used: direct is above chance, but within a look-up table's reach."
        return "The rule is stored and used: direct is above chance, and above a look-up table."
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
    if unsure := [name for name in STORAGE if signs.get(name, 0) is None]:
        return f"Too few categories agree to tell whether the rule is stored ({unsure[0]})."
    if "gold" in signs and signs.keys() & set(STORAGE):
        return "The rule is not stored: the model applies a rule that it is shown (gold), and retrieves none."
    return "These conditions cannot tell whether the rule is stored. Ask direct, gold and cloze or retrieval."


def _sign(figures: ConditionScores, accuracy_interval: list[float]) -> int | None:
    """1 for clearly above chance, -1 for clearly below, 0 for near it, and None if it could be either."""
    # The sign comes from accuracy: a coin has accuracy 0.5, but a directed selectivity of −0.5.
    chance, (low, high) = figures["chance"], accuracy_interval
    accuracy, selectivity = figures["accuracy"] or 0, figures.get("selectivity", 1) or 0
    effect = min(abs(accuracy - chance) / (1 - chance), selectivity)
    return 0 if effect < MIN_EFFECT else int(low > chance) - int(high < chance) or None
