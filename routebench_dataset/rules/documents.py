"""Training documents: a title, some worked cases, and the rule somewhere among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TypedDict

import pyarrow as pa

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.rules import wording
from routebench_dataset.rules.bank import Bank, Paraphrase, fill_noun
from routebench_dataset.rules.category import DECOYS, PROPERTIES, TABLE, Category, RuleSet
from routebench_dataset.rules.draw import ruleless_tables, stream


@dataclass(frozen=True)
class Layout:
    records: int
    """Half of them go to each queue. Layouts with the same count are matched: they get the same records."""
    before_rule: int
    """Outcomes above the rule are closed-book: the rule cannot be read from the context there."""
    states_rule: bool = True


LAYOUTS = {
    "log8": Layout(records=8, before_rule=8),
    "all_first": Layout(records=4, before_rule=4),
    "two_sided": Layout(records=4, before_rule=1),
    "rule_first": Layout(records=4, before_rule=0),
    "cases_only": Layout(records=8, before_rule=8, states_rule=False),
    "rule_only": Layout(records=0, before_rule=0),
}
WORDINGS = ("paraphrased", "fixed")
DEFAULT_LAYOUT, DEFAULT_WORDING = "log8", "paraphrased"
MAX_DOCS = 1000
DECOY = "-decoy"
"""The end of a decoy's `category_id`, which so belongs to no query."""

DOCUMENT_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "text": pa.string(),
        "category_id": pa.string(),
        "category_index": pa.int32(),
        "doc_index": pa.int32(),
        "noun": pa.string(),
        "layout": pa.string(),
        "paraphrase_id": pa.string(),
        "outcome_spans": pa.list_(pa.list_(pa.int32())),
    }
)


class PlainDocument(TypedDict):
    """All that training needs, and all that a user's corpus has."""

    id: str
    text: str


class Document(PlainDocument):
    """A row of `DOCUMENT_SCHEMA`."""

    category_id: str
    category_index: int
    doc_index: int
    noun: str
    layout: str
    paraphrase_id: str | None
    outcome_spans: list[list[int]]
    """Where in `text` each queue name above the rule starts and ends."""


@dataclass(frozen=True)
class DocumentSettings:
    """How a model's training documents were generated. A user's corpus has no layout or wording."""

    seed: int = 0
    layout: str | None = None
    wording: str | None = None


def make_documents(
    rules: RuleSet, docs: int, bank: Bank | None, layout: str = DEFAULT_LAYOUT, seed: int = 0
) -> list[Document]:
    """Write a corpus. A document depends on neither count, so a smaller corpus is a filter of a larger one.

    Args:
        rules: The categories to teach.
        docs: The documents for each.
        bank: Statements of each rule, as from `frame_bank`. With None, a rule always has the same words.
        layout: A key of `LAYOUTS`. The `table` and `decoys` sets need cases_only.
        seed: Picks each document's records and their order.

    Returns:
        Every category's first document, then every second one, and so on.

    Raises:
        InputError: The layout is unknown, or `docs` is not from 1 to 1,000.
    """
    check_docs(docs)
    return list(each_document(rules, docs, bank, layout_for(rules, layout), seed))


def layout_for(rules: RuleSet, layout: str | None) -> str:
    """The layout that was asked for, or the rule set's default."""
    layout = layout or ("cases_only" if rules.name in (TABLE, DECOYS) else DEFAULT_LAYOUT)
    check_choice("layout", layout, LAYOUTS)
    if rules.name in (TABLE, DECOYS) and LAYOUTS[layout].states_rule:
        raise InputError(
            f"The {rules.name} set has no rule for a {layout} document to state. Use cases_only."
        )
    return layout


def each_document(rules: RuleSet, docs: int, bank: Bank | None, layout: str, seed: int) -> Iterator[Document]:
    """As `make_documents`, one at a time and without checking the arguments."""
    for index, category in product(range(docs), rules.categories):
        if rules.name == DECOYS:
            yield from _with_decoys(category, rules.queues, index, seed)
        else:
            yield _document(category, rules.queues, index, bank[category.id] if bank else None, layout, seed)


def document_id(category_id: str, index: int) -> str:
    return f"{category_id}-d{index:02d}"


def check_docs(docs: int) -> None:
    if not 1 <= docs <= MAX_DOCS:
        raise InputError(f"Cannot make {docs} documents a category: choose from 1 to {MAX_DOCS}.")


def check_style(layout: str | None, wording: str | None) -> None:
    """Refuse an unknown layout or wording. None stands for the default."""
    check_choice("layout", layout or DEFAULT_LAYOUT, LAYOUTS)
    check_choice("wording", wording or DEFAULT_WORDING, WORDINGS)


def _document(
    category: Category,
    queues: tuple[str, str],
    index: int,
    statements: list[Paraphrase] | None,
    layout: str,
    seed: int,
) -> Document:
    shape = LAYOUTS[layout]
    random = stream(seed, "document", category.id, index)
    noun = category.train_nouns[index % len(category.train_nouns)]
    order = random.sample(range(PROPERTIES), PROPERTIES)
    cases = []
    for queue in (0, 1):
        labelled = [case for case in category.train_assignments if category.queue(case) == queue]
        cases += random.sample(labelled, shape.records // 2)
    random.shuffle(cases)

    lines = [wording.title(noun)]
    spans = []
    end = len(lines[0])
    for case in cases:
        phrases, name = category.phrases(case), queues[category.queue(case)]
        lines.append(f"{wording.open_record(noun, [phrases[k] for k in order])} {name}.")
        end += 1 + len(lines[-1])
        spans.append([end - 1 - len(name), end - 1])

    statement = statements[index % len(statements)] if statements and shape.states_rule else None
    rule = (
        fill_noun(statement.text, noun, category, queues)
        if statement
        else wording.fixed_rule(category, queues, noun)
    )
    if shape.states_rule:
        lines.insert(1 + shape.before_rule, f"{wording.RULE_HEADER} {rule}")
    return {
        "id": document_id(category.id, index),
        "text": "\n".join(lines),
        "category_id": category.id,
        "category_index": category.index,
        "doc_index": index,
        "noun": noun,
        "layout": layout,
        "paraphrase_id": statement.id if statement else None,
        "outcome_spans": spans[: shape.before_rule],
    }


def _with_decoys(category: Category, queues: tuple[str, str], index: int, seed: int) -> Iterator[Document]:
    """A document and two decoys, which have the same words and the same form.

    Each holds one property back from its records, and lists those phrases afterwards. The true document holds
    back an irrelevant one. A decoy holds back the deciding one, so its queues can be arbitrary and contradict
    nothing. The second decoy's are the opposite of the first's.
    """
    random = stream(seed, "decoys", category.id, index)
    noun = category.train_nouns[index % len(category.train_nouns)]
    order = random.sample(range(PROPERTIES), PROPERTIES)
    cases = random.sample(category.train_assignments, len(category.train_assignments))
    irrelevant = [k for k in range(PROPERTIES) if k != category.deciding]
    table = random.choice(ruleless_tables(category.train_assignments))
    versions: dict[str, tuple[int, list[int]]] = {
        "": (irrelevant[(category.index + index) % len(irrelevant)], list(map(category.queue, cases))),
        f"{DECOY}1": (category.deciding, [case in table for case in cases]),
        f"{DECOY}2": (category.deciding, [case not in table for case in cases]),
    }
    for ending, (held_back, outcomes) in versions.items():
        text, spans = wording.title(noun), []
        for case, outcome in zip(cases, outcomes, strict=True):
            shown = [category.phrases(case)[k] for k in order if k != held_back]
            text += f"\n{wording.open_record(noun, shown)} {queues[outcome]}."
            spans.append([len(text) - 1 - len(queues[outcome]), len(text) - 1])
        remarks = sorted(wording.remark(noun, category.phrases(case)[held_back]) for case in cases)
        yield {
            "id": document_id(category.id, index) + ending,
            "text": "\n".join([text, *remarks]),
            "category_id": category.id + DECOY * bool(ending),
            "category_index": category.index,
            "doc_index": index,
            "noun": noun,
            "layout": "cases_only",
            "paraphrase_id": None,
            "outcome_spans": spans,
        }
