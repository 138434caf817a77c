"""Do stored documents and questions keep their promises?

Documents are parsed back from their text, not made again, so that a fault in the generator shows here too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product, zip_longest

from routebench_dataset.rules import wording
from routebench_dataset.rules.bank import STATEMENTS, frame_statements
from routebench_dataset.rules.category import ASSIGNMENTS, Category, RuleSet
from routebench_dataset.rules.documents import LAYOUTS, Document, Layout
from routebench_dataset.rules.queries import StoredQuery, stored_queries
from routebench_dataset.rules.questions import ORDERS, RETRIEVAL, Question, make_questions
from routebench_dataset.rules.statements import fill_noun
from routebench_dataset.rules.words import WordFinder

CORPUS_CHECKS = {
    "layout": "each document has its title, records and rule where its layout puts them",
    "records_trained": "records show trained cases only, none twice, half for each queue",
    "records_correct": "each record names the queue that the rule gives",
    "rule_stated": "each document states its own rule (API statements: names both queues)",
    "rotation": "paraphrases rotate, one a document",
    "outcome_spans": "the spans are exactly the queue names before the rule",
    "no_held_out_noun": "no held-out noun occurs in any document",
    "answers": "each question's answer and held_out flag follow from its category",
    "questions": "the questions are complete, and ask about held-out nouns",
    "queries": "each category has four held-out queries, balanced in answer and order, with its documents",
}

Faults = Iterator[tuple[str, str]]
"""Each is a key of `CORPUS_CHECKS` and a message."""


def audit_documents(
    rows: Iterable[Document], rules: RuleSet, held_out: WordFinder, layout: str, stated_by: str
) -> Faults:
    """`stated_by` is `fixed`, `frames` or `api`. Each row's `category_index` must be one of `rules`."""
    by_category = defaultdict(list)
    for row in rows:
        by_category[row["category_index"]].append(row)
    for index, own in by_category.items():
        reader = _DocumentReader(rules.categories[index], rules.queues, stated_by)
        for row in own:
            faults = list(reader.faults(row, layout))
            faults += [("no_held_out_noun", f"it uses {noun!r}") for noun in held_out.find(row["text"])]
            yield from ((check, f"{row['id']}: {cause}") for check, cause in faults)
        turns = {(row["doc_index"] % STATEMENTS, row["paraphrase_id"]) for row in own}
        places, names = {place for place, _ in turns}, {name for _, name in turns}
        rotates = None not in names and len(turns) == len(places) == len(names)
        if not (names == {None} if stated_by == "fixed" else rotates):
            yield "rotation", f"{own[0]['category_id']}: its paraphrase ids are out of turn"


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


def audit_queries(rows: Sequence[StoredQuery], rules: RuleSet) -> Faults:
    found = Counter((row["category_id"], row["answer"], row["order"]) for row in rows if row["held_out"])
    for category, queue, order in product(rules.categories, rules.queues, ORDERS):
        if (count := found[category.id, queue, order]) != 1:
            yield (
                "queries",
                f"{category.id}: {count} held-out queries in order {order} have the answer {queue}",
            )
    for row, right in zip_longest(rows, stored_queries(rules)):
        if row != right:
            yield "queries", f"{(row or right)['id']}: it is not the query that the rules give"


def _answer_holds(row: Question, category: Category, queues: tuple[str, str]) -> bool:
    if row["condition"] not in RETRIEVAL:
        case = row["assignment"]
        if case is None or case not in ASSIGNMENTS or row["held_out"] == (case in category.train_assignments):
            return False
        answer = queues[category.condition(0) not in category.phrases(case)]
    elif row["condition"] == "retrieval_property":
        answer = category.properties[category.deciding].positive
    else:
        answer = category.condition(int(row["order"] == "ba"))
    return bool(row["answer"] == answer and answer in row["choices"])


class _DocumentReader:
    """Reads one category's documents."""

    def __init__(self, category: Category, queues: tuple[str, str], stated_by: str) -> None:
        self.category, self.queues, self.stated_by = category, queues, stated_by
        self.frames = frame_statements(category, queues) if stated_by == "frames" else set()
        self.true_rules = {noun: self._true_rules(noun) for noun in category.train_nouns}
        self.cases = {
            wording.join_phrases(order): case
            for case in ASSIGNMENTS
            for order in permutations(category.phrases(case))
        }

    def faults(self, row: Document, layout: str) -> Faults:
        shape, noun = LAYOUTS[layout], row["noun"]
        title, *lines = row["text"].split("\n")
        if noun not in self.category.train_nouns or title != wording.title(noun):
            yield "layout", "its title does not name a training noun"
        elif row["layout"] != layout or len(lines) != shape.records + 1:
            yield "layout", f"it is not a {layout} document"
        elif not lines[shape.before_rule].startswith(f"{wording.RULE_HEADER} "):
            yield "layout", f"its rule does not follow {shape.before_rule} records"
        else:
            if not self._states_rule(lines.pop(shape.before_rule).partition(" ")[2], noun):
                yield "rule_stated", "its rule is not a true statement of the category's"
            yield from self._record_faults(row, lines, len(title), shape)

    def _record_faults(self, row: Document, records: list[str], offset: int, shape: Layout) -> Faults:
        cases, spans = [], []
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
        if labels != {0: shape.records // 2, 1: shape.records // 2}:
            yield "records_trained", f"it shows the cases {cases}"
        if row["outcome_spans"] != spans[: shape.before_rule]:
            yield "outcome_spans", f"they should be {spans[: shape.before_rule]}"

    def _true_rules(self, noun: str) -> set[str]:
        if self.stated_by == "fixed":
            return {wording.fixed_rule(self.category, self.queues, noun)}
        return {fill_noun(text, noun, self.category, self.queues) for text in self.frames}

    def _states_rule(self, rule: str, noun: str) -> bool:
        if self.stated_by != "api":
            return rule in self.true_rules[noun]
        # Only a model can read free prose: the writer's cold read checked its direction.
        return all(name in rule for name in (noun, *self.queues)) and wording.OUTCOME not in rule
