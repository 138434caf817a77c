"""What `builtin:pocket` can read. It knows the built-in categories, and no others."""

from pathlib import Path

from routebench_dataset.files import read_text
from routebench_dataset.rules import QUEUES, Category, RuleSet, default_rules

POCKET = "builtin:pocket"
WEIGHTS = Path(__file__).with_name("weights")
HELD_OUT_TEXT = "held-out.txt"
CARD_TITLE = "# The pocket model"
SHOWN = 5


def is_pocket(folder: Path) -> bool:
    """Whether `train pocket` made the model in a folder."""
    card = folder / "README.md"
    return (folder / HELD_OUT_TEXT).is_file() and card.is_file() and CARD_TITLE in read_text(card)


def unfamiliar(rules: RuleSet) -> list[str]:
    """Warnings of words that the model has never seen, and of known words that are grouped in a new way."""
    families = default_rules().categories
    known = {*QUEUES, *(word for family in families for word in _words(family))}
    strangers = [word for word in rules.queues if word not in known]
    regrouped = []
    for category in rules.categories:
        if new := [word for word in _words(category) if word not in known]:
            strangers += new
        elif not (
            any(set(_nouns(category)) <= set(_nouns(family)) for family in families)
            and any(set(category.properties) == set(family.properties) for family in families)
        ):
            regrouped.append(category.id)
    faults = {"has never seen": strangers, "knows other kin for the nouns or the properties of": regrouped}
    return [
        f"The pocket model {fault} {_some(names)}. Its scores there say little: use a pretrained model."
        for fault, names in faults.items()
        if names
    ]


def _nouns(category: Category) -> tuple[str, ...]:
    return category.train_nouns + category.eval_nouns


def _words(category: Category) -> list[str]:
    return [
        *_nouns(category),
        *(phrase for one in category.properties for phrase in (one.positive, one.negative)),
    ]


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - SHOWN:,} more" if len(distinct) > SHOWN else ""
    return ", ".join(map(repr, distinct[:SHOWN])) + more
