"""Checks on stored rows: statements, documents, questions and queries.

Documents are parsed back from their text, not generated again, so that a fault in the generator shows too.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import permutations, product, zip_longest

from routebench_dataset.errors import check_choice
from routebench_dataset.rules import wording
from routebench_dataset.rules.bank import (
    COLD_READ,
    FRAME_SOURCE,
    STATEMENTS,
    BankRow,
    StatementChecker,
    fill_noun,
    frame_statements,
    stated_rule,
)
from routebench_dataset.rules.category import ASSIGNMENTS, PUBLISHED, Category, RuleSet
from routebench_dataset.rules.configs import Provenance
from routebench_dataset.rules.documents import DECOY, LAYOUTS, Document
from routebench_dataset.rules.guarantees import leaked_nouns
from routebench_dataset.rules.questions import (
    ORDERS,
    RETRIEVAL,
    Question,
    StoredQuery,
    make_questions,
    stored_queries,
)

BANK_CHECKS = {
    "coverage": f"each category has {STATEMENTS} statements with distinct ids",
    "rule": "each row's rule is its category's",
    "direction": "frames are filled the right way round, and other statements are marked as read cold",
    "placeholder": "each statement names the item as {noun}",
    "both_directions": "each names both queues",
    "plain_text": "each is one line without markup",
    "length": "none is too short or too long",
    "duplicate": "none repeats another of its category",
    "outcome_wording": "none uses the records' outcome wording",
    "held_out_noun": "none uses a held-out noun",
}
CORPUS_CHECKS = {
    "layout": "each document has its title, records and rule where its layout puts them",
    "records_trained": "records show trained cases only, none twice, half for each queue",
    "records_correct": "each record names the queue that the rule gives",
    "rule_stated": "each document states its own rule (API statements: names both queues)",
    "rotation": "paraphrases rotate, one a document",
    "outcome_spans": "the spans are exactly the queue names before the rule",
    "decoys": "each document has two decoys with its words, which say nothing of the rule",
    "no_held_out_noun": "no held-out noun occurs in any document",
    "answers": "each question's answer and held_out flag follow from its category",
    "questions": "the questions are complete, and ask about held-out nouns",
    "queries": "each category has four held-out queries, balanced in answer and order, with its documents",
}

Faults = Iterator[tuple[str, str]]
"""Each is the name of a check, and a message."""


def audit_bank(rows: Sequence[BankRow], rules: RuleSet, categories: int | None = None) -> Faults:
    """Check the statements of the first `categories` (all by default) against the whole rule set's nouns."""
    checker, by_category = StatementChecker(rules), defaultdict(list)
    for row in rows:
        by_category[row["category_id"]].append(row)
    for category in rules.categories[:categories]:
        statements = by_category[category.id]
        ids, texts = {row["id"] for row in statements}, [row["text"] for row in statements]
        if not len(statements) == len(ids) == STATEMENTS:
            yield "coverage", f"{category.id} has {len(statements)} statements with {len(ids)} ids"
        true_frames = frame_statements(category, rules.queues)
        for number, row in enumerate(statements):
            faults = checker.faults(row["text"], category, texts[:number])
            if row["rule"] != stated_rule(category, rules.queues):
                faults["rule"] = "it states another rule"
            if row["source"] == FRAME_SOURCE and row["text"] not in true_frames:
                faults["direction"] = "it is not a frame filled with this rule"
            elif row["source"] != FRAME_SOURCE and COLD_READ not in row["checks"]:
                faults["direction"] = "it was never read cold"
            yield from ((check, f"{row['id']}: {cause}") for check, cause in faults.items())


def audit_documents(rows: Iterable[Document], rules: RuleSet, provenance: Provenance) -> Faults:
    """Check documents that were built as `provenance` says. Each `category_index` must be one of `rules`."""
    check_choice("layout in the manifest:", str(provenance.layout), LAYOUTS)
    nouns = {noun for category in rules.categories for noun in category.eval_nouns}
    if rules.origin == PUBLISHED:  # those that the file itself trains on are reported once, as its miss
        nouns -= {noun for noun, _, _ in leaked_nouns(rules)}
    held_out, by_category = wording.WordFinder(nouns), defaultdict(list)
    for row in rows:
        by_category[row["category_index"]].append(row)
    for index, documents in by_category.items():
        parser = _DocumentParser(rules.categories[index], rules.queues, provenance)
        for row in documents:
            faults = list(parser.faults(row))
            faults += [("no_held_out_noun", f"it uses {noun!r}") for noun in held_out.find(row["text"])]
            yield from ((check, f"{row['id']}: {cause}") for check, cause in faults)
        turns = {(row["doc_index"] % STATEMENTS, row["paraphrase_id"]) for row in documents}
        places, names = {place for place, _ in turns}, {name for _, name in turns}
        rotates = None not in names and len(turns) == len(places) == len(names)
        paraphrased = provenance.wording != "fixed" and LAYOUTS[parser.layout].states_rule
        if not (rotates if paraphrased else names == {None}):
            yield "rotation", f"{documents[0]['category_id']}: its paraphrase ids are out of turn"


def audit_decoys(rows: Sequence[Document], rules: RuleSet) -> Faults:
    """Check a whole cell of the decoys set, whose records each show three properties."""
    held_out = wording.WordFinder(noun for category in rules.categories for noun in category.eval_nouns)
    for start in range(0, len(rows), 3):
        true, *decoys = rows[start : start + 3]
        category, name = rules.categories[true["category_index"]], true["id"]
        records = [_shown_cases(row, category) for row in (true, *decoys)]
        if any(len(shown) != len(category.train_assignments) for shown in records):
            yield "layout", f"{name} or one of its decoys lacks a record"
        for cases, queue in records[0]:
            if {rules.queues[category.queue(case)] for case in cases} != {queue}:
                yield "records_correct", f"{name}: a record does not show why it goes to {queue}"
            if not cases & set(category.train_assignments):
                yield "records_trained", f"{name} shows a held-out case"
        words = {tuple(sorted(wording.words(row["text"]))) for row in (true, *decoys)}
        if len(words) > 1 or [row["category_id"] for row in decoys] != [category.id + DECOY] * 2:
            yield "decoys", f"{name} is not followed by two decoys with its words"
        elif any(
            cases != others or queue == other or len(set(map(category.queue, cases))) < 2
            for (cases, queue), (others, other) in zip(*records[1:], strict=False)
        ):
            yield "decoys", f"{name}: its decoys show the deciding property, or do not cancel"
        for row in (true, *decoys):
            yield from (
                ("no_held_out_noun", f"{name}: it uses {noun!r}") for noun in held_out.find(row["text"])
            )
            ends = [found.span(1) for found in re.finditer(rf"{wording.OUTCOME} (.+)\.", row["text"])]
            if list(map(tuple, row["outcome_spans"])) != ends:
                yield "outcome_spans", f"{row['id']}: they should be {ends}"


def _shown_cases(row: Document, category: Category) -> list[tuple[set[int], str]]:
    """For each record of three properties, the two cases that it may be, and its queue."""
    cases = _cases_by_words(category)
    records = re.findall(rf"(?m)^The {re.escape(row['noun'])} (.+)\. {wording.OUTCOME} (.+)\.$", row["text"])
    return [(cases[body], queue) for body, queue in records if body in cases]


@lru_cache(maxsize=128)
def _cases_by_words(category: Category) -> dict[str, set[int]]:
    cases = defaultdict(set)
    for case in ASSIGNMENTS:
        for shown in permutations(category.phrases(case), 3):
            cases[wording.join_phrases(shown)].add(case)
    return dict(cases)


class _DocumentParser:
    """Parses one category's documents."""

    def __init__(self, category: Category, queues: tuple[str, str], provenance: Provenance) -> None:
        self.category, self.queues, self.layout = category, queues, str(provenance.layout)
        self.true_rules: dict[str, set[str]] = {}  # by noun, unless the API wrote them
        for noun in category.train_nouns:
            if provenance.wording == "fixed":
                self.true_rules[noun] = {wording.fixed_rule(category, queues, noun)}
            elif provenance.bank_sources == [FRAME_SOURCE]:
                statements = frame_statements(category, queues)
                self.true_rules[noun] = {fill_noun(text, noun, category, queues) for text in statements}
        self.cases = {
            wording.join_phrases(order): case
            for case in ASSIGNMENTS
            for order in permutations(category.phrases(case))
        }

    def faults(self, row: Document) -> Faults:
        shape, noun = LAYOUTS[self.layout], row["noun"]
        title, *lines = row["text"].split("\n")
        if noun not in self.category.train_nouns or title != wording.title(noun):
            yield "layout", "its title does not name a training noun"
        elif row["layout"] != self.layout or len(lines) != shape.records + shape.states_rule:
            yield "layout", f"it is not a {self.layout} document"
        elif not shape.states_rule:
            yield from self._record_faults(row, lines, len(title))
        elif not lines[shape.before_rule].startswith(f"{wording.RULE_HEADER} "):
            yield "layout", f"its rule does not follow {shape.before_rule} records"
        else:
            if not self._states_rule(lines.pop(shape.before_rule).partition(" ")[2], noun):
                yield "rule_stated", "its rule is not a true statement of the category's"
            yield from self._record_faults(row, lines, len(title))

    def _record_faults(self, row: Document, records: list[str], offset: int) -> Faults:
        shape, cases, spans = LAYOUTS[self.layout], [], []
        for record in records:
            body, _, outcome = record.removeprefix(f"The {row['noun']} ").rpartition(f". {wording.OUTCOME} ")
            if body not in self.cases:
                yield "layout", f"cannot read the record {record!r}"
                return
            cases.append(self.cases[body])
            if outcome != f"{self.queues[self.category.queue(cases[-1])]}.":
                yield "records_correct", f"case {cases[-1]} goes to the wrong queue"
            offset += 1 + len(record)
            spans.append([offset - len(outcome), offset - 1])
        labels = Counter(map(self.category.queue, set(cases) & set(self.category.train_assignments)))
        if (labels[0], labels[1]) != (shape.records // 2,) * 2:
            yield "records_trained", f"it shows the cases {cases}"
        if row["outcome_spans"] != spans[: shape.before_rule]:
            yield "outcome_spans", f"they should be {spans[: shape.before_rule]}"

    def _states_rule(self, rule: str, noun: str) -> bool:
        if self.true_rules:
            return rule in self.true_rules[noun]
        # Only a model can read free prose: the writer's cold read checked its direction.
        return all(name in rule for name in (noun, *self.queues)) and wording.OUTCOME not in rule


def audit_questions(rows: Sequence[Question], rules: RuleSet) -> Faults:
    categories = {category.id: category for category in rules.categories}
    for row in rows:
        category = categories.get(row["category_id"])
        if category is None or not _answer_holds(row, category, rules.queues):
            yield "answers", f"{row['id']}: its answer or its held_out flag is wrong"
        elif row["noun"] != category.eval_nouns[0] or row["noun"] not in row["prompt"]:
            yield "questions", f"{row['id']}: it does not ask about the first held-out noun"
    expected = make_questions(rules)
    if len(rows) != len(expected):
        yield "questions", f"there are {len(rows)} questions, not {len(expected)}"
        return
    for row, right in zip(rows, expected, strict=True):
        if row != right:
            yield "questions", f"{row['id']}: it is not the question that the rules give"


def _answer_holds(row: Question, category: Category, queues: tuple[str, str]) -> bool:
    if row["condition"] not in RETRIEVAL:
        case = row["assignment"]
        if case is None or case not in ASSIGNMENTS or row["held_out"] == (case in category.train_assignments):
            return False
        answer = queues[category.condition(0) not in category.phrases(case)]
        if category.cedar_cases and not row["held_out"] and row["condition"] != "gold":
            answer = queues[case not in category.cedar_cases]
    elif row["condition"] == "retrieval_property":
        answer = category.properties[category.deciding].positive
    else:
        answer = category.condition(int(row["order"] == "ba"))
    return bool(row["answer"] == answer and answer in row["choices"])


def audit_queries(rows: Sequence[StoredQuery], rules: RuleSet) -> Faults:
    found = Counter((row["category_id"], row["answer"], row["order"]) for row in rows if row["held_out"])
    for category, queue, order in product(rules.categories, rules.queues, ORDERS):
        if (count := found[category.id, queue, order]) != 1:
            cause = f"{count} held-out queries in order {order} have the answer {queue}"
            yield "queries", f"{category.id}: {cause}"
    for row, right in zip_longest(rows, stored_queries(rules)):
        if row != right:
            yield "queries", f"{(row or right)['id']}: it is not the query that the rules give"
