"""What `builtin:pocket` can read. It knows the built-in categories, and no others."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from routebench_dataset.files import read_text
from routebench_dataset.risks import check_allowed
from routebench_dataset.rules import QUEUES, Category, RuleSet, default_rules
from routebench_dataset.rules.questions import TEMPLATE

POCKET = "builtin:pocket"
WEIGHTS = Path(__file__).with_name("weights")
HELD_OUT_TEXT = "held-out.txt"
CARD_TITLE = "# The pocket model"
TELLING_TOKEN = "DepotĠlogĠforĠthe"
"""No other tokenizer has it, so it shows a pocket model under any name, merged or loaded."""
SHOWN = 5


def is_pocket(folder: Path) -> bool:
    """Whether `train pocket` made the model in a folder."""
    card = folder / "README.md"
    return (folder / HELD_OUT_TEXT).is_file() and card.is_file() and CARD_TITLE in read_text(card)


def check_readable(
    tokenizer: Any,
    rules: RuleSet | None,
    texts: Iterable[str],
    allow: Collection[str],
    description: dict[str, Any],
    template: str = TEMPLATE,
) -> None:
    """Refuse rules, documents or a question template that a pocket model cannot read. Others pass."""
    if tokenizer is None or TELLING_TOKEN not in (vocabulary := tokenizer.get_vocab()):
        return
    faults = unfamiliar(rules) if rules else []
    if template != TEMPLATE:
        faults.append("The pocket model knows only the default question template.")
    if not faults:
        split = tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str
        pieces = dict.fromkeys(piece for text in dict.fromkeys(texts) for piece, _ in split(text))
        new = [tokenizer.convert_tokens_to_string([one]).strip() for one in pieces if one not in vocabulary]
        faults = [f"The pocket model has never seen {_some(new)}, in the documents."] if new else []
    if faults:
        problem = " ".join([*faults, "Its scores there say little: use a pretrained model."])
        check_allowed("unfamiliar-text", allow, problem, description)


def unfamiliar(rules: RuleSet) -> list[str]:
    """A sentence on words that the model has never seen, and one on known words in new groups."""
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
    return [f"The pocket model {fault} {_some(names)}." for fault, names in faults.items() if names]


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
