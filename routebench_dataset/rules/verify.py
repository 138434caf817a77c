"""Checking every guarantee of a built folder of Cedar/Birch corpora or paraphrases."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations, product, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.release import Manifest
from routebench_dataset.release.results import Check, Findings
from routebench_dataset.rules import wording
from routebench_dataset.rules.bank import (
    BANK_CHECKS,
    FRAME_SOURCE,
    STATEMENTS,
    StatementChecker,
    audit_bank,
    fill_noun,
    frame_statements,
)
from routebench_dataset.rules.category import ASSIGNMENTS, CROSSED, PUBLISHED, Category, RuleSet
from routebench_dataset.rules.configs import (
    BANK_CONFIG,
    BANK_SCHEMA,
    CATEGORY_SCHEMA,
    CORPORA_VERSION,
    PARAPHRASES_VERSION,
    Provenance,
)
from routebench_dataset.rules.documents import DOCUMENT_SCHEMA, LAYOUTS, Document, Layout
from routebench_dataset.rules.guarantees import GUARANTEES, find_faults, guarantees_of, leaked_nouns
from routebench_dataset.rules.load import document_key, document_mix, read_provenance, rule_mix
from routebench_dataset.rules.questions import (
    ORDERS,
    QUERY_SCHEMA,
    QUESTION_SCHEMA,
    RETRIEVAL,
    Question,
    StoredQuery,
    make_questions,
    stored_queries,
)
from routebench_dataset.rules.wording import WordFinder, words
from routebench_dataset.scoring.retrieval import bm25_scores, query_text, retrieval_metrics
from routebench_dataset.scoring.selectivity import score_shortcuts

# Do stored documents and questions keep their promises?
#
# Documents are parsed back from their text, not made again, so that a fault in the generator shows here too.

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


CLOSED_BOOK = ("direct", "cloze", "self")
"""The which-queue conditions that do not state the rule."""
LEAST_RECALL, MOST_RECALL = 0.2, 0.3


def check_noun_needed(configs: Mapping[str, Sequence[Question]]) -> Check:
    """At an accuracy of 0.5, a flip that is right for one category is wrong for another."""
    accuracies = {name: _best_accuracy_without_noun(rows) for name, rows in configs.items()}
    worst = max(accuracies, key=accuracies.__getitem__)
    passed = accuracies[worst] == 0.5
    detail = (
        "any answerer that ignores the noun has accuracy 0.5, and directed selectivity 0 at best"
        if passed
        else f"on {worst}, an answerer that ignores the noun reaches an accuracy of {accuracies[worst]:.4f}"
    )
    return {"name": "noun_needed", "passed": passed, "detail": detail}


def check_word_overlap(cell: str, documents: Sequence[Document], queries: Sequence[Question]) -> Check:
    taught = {document["category_id"] for document in documents}
    asked = [query for query in queries if query["category_id"] in taught]
    if not asked or len(taught) < 2:
        return {"name": "word_overlap", "passed": False, "detail": f"the queries do not fit {cell}"}
    scores = bm25_scores([query_text(query) for query in asked], [row["text"] for row in documents])
    own = np.equal.outer([row["category_id"] for row in asked], [row["category_id"] for row in documents])
    recall = float(retrieval_metrics(scores, own)["recall"].mean())
    return {
        "name": "word_overlap",
        "passed": LEAST_RECALL <= recall <= MOST_RECALL,
        "detail": f"BM25's recall on {cell} is {recall:.3f} ({LEAST_RECALL} to {MOST_RECALL} passes)",
    }


def _best_accuracy_without_noun(rows: Sequence[Question]) -> float:
    """No answerer beats the commonest answer among the questions that look alike to it."""
    answers: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row["condition"] in CLOSED_BOOK:
            seen = tuple(word for word in words(row["prompt"]) if word != row["noun"])
            answers[row["condition"], row["held_out"], seen, *row["choices"]][row["answer"]] += 1
    right = sum(max(counts.values()) for counts in answers.values())
    return right / max(1, sum(counts.total() for counts in answers.values()))


FILE_CHECKS = {"readable": "every config can be read, and has this package's data version"}
FOLDER_CHECKS = {
    "one_rule_set": "every config holds the same rules, and `categories` lists them",
    "nesting": "each cell is the largest one filtered, in the same order",
}
SCHEMAS = {"categories": CATEGORY_SCHEMA, "queries": QUERY_SCHEMA}
FAULTS_SHOWN = 3


def verify_corpora(folder: StrPath, manifest: Manifest) -> Findings:
    """`checks`, and the `shortcuts` answerers' scores. A folder that mixes rule sets fails, and has none."""
    made = read_provenance(manifest)
    if not made:
        raise InputError(f"{folder} holds no config. Run `routebench build corpora`.")
    # In rising size, so that the most complete record of each rule set is the one kept.
    fullest = {one.rules_sha256: one for one in sorted(made.values(), key=lambda one: one.categories)}
    rule_sets = {key: one.rule_set() for key, one in fullest.items()}

    promises = FILE_CHECKS | FOLDER_CHECKS
    faults: list[tuple[str, str]] = []
    waived: list[tuple[str, str]] = []
    for rules in rule_sets.values():
        promises |= {name: GUARANTEES[name][0] for name in guarantees_of(rules)}
        for fault in find_faults(rules):
            (waived if fault.waived else faults).append((fault.guarantee, str(fault)))
    faults += _config_faults(folder, manifest, made, rule_sets)
    if mix := rule_mix(manifest):
        faults.append(("one_rule_set", f"the folder mixes rule sets: {mix}"))
    elif mix := document_mix(manifest, made):
        faults.append(("nesting", f"cells differ in seed, layout, wording or bank: {mix}"))

    # A check is listed only if the folder gave it something to look at.
    has_cells = any(one.docs for one in made.values())
    has_questions = any(name.startswith("questions") for name in made)
    has_rows = {"answers": has_questions, "questions": has_questions, "queries": "queries" in made}
    promises |= {name: promise for name, promise in CORPUS_CHECKS.items() if has_rows.get(name, has_cells)}
    shortcuts = score_shortcuts(*rule_sets.values()) if len(rule_sets) == 1 else {}
    checks = _report(promises, faults, waived)
    if any(rules.name == CROSSED for rules in rule_sets.values()) and "readable" not in dict(faults):
        checks += _crossed_checks(folder, manifest, made)
    return {"checks": checks, "shortcuts": shortcuts}


def verify_paraphrases(folder: StrPath, manifest: Manifest) -> Findings:
    check_choice(f"config of {folder}:", BANK_CONFIG, manifest.configs)
    rules = read_provenance(manifest)[BANK_CONFIG].rule_set()
    try:
        rows = _read(folder, manifest, BANK_CONFIG, BANK_SCHEMA, PARAPHRASES_VERSION)
    except InputError as error:
        return {"checks": _report(FILE_CHECKS, [("readable", str(error))])}
    faults = list(audit_bank(rows, rules, StatementChecker(rules)))
    strays = {row["category_id"] for row in rows} - {category.id for category in rules.categories}
    faults += [("coverage", f"{name} is not a category") for name in sorted(strays)]
    return {"checks": _report(FILE_CHECKS | BANK_CHECKS, faults)}


def _config_faults(
    folder: StrPath, manifest: Manifest, made: Mapping[str, Provenance], rule_sets: Mapping[str, RuleSet]
) -> Faults:
    documents: dict[Hashable, dict[tuple[int, int], Document]] = defaultdict(dict)
    examples = {}
    for name, one in made.items():
        rules = one.rule_set()
        try:
            rows = _read_config(folder, manifest, name, one)
        except InputError as error:
            yield "readable", str(error)
            continue
        if rules != rule_sets[one.rules_sha256].first(one.categories):
            yield "one_rule_set", f"{name} records other rules than the rest"
        if one.docs:
            key = document_key(manifest, name, one)
            examples[key] = one
            yield from _nesting_faults(name, rows, rules, one.docs, documents[key])
        elif name == "queries":
            yield from audit_queries(rows, rules)
        elif name != "categories":
            yield from audit_questions(rows, rules)
        elif rows != rules.to_json()["categories"]:
            yield "one_rule_set", "`categories` differs from the rules in the manifest"
    for key, one in examples.items():
        rules = rule_sets[one.rules_sha256]
        check_choice("layout in the manifest:", str(one.layout), LAYOUTS)
        stated_by = (
            "fixed" if one.wording == "fixed" else "frames" if one.bank_sources == [FRAME_SOURCE] else "api"
        )
        yield from audit_documents(
            documents[key].values(), rules, _held_out(rules), str(one.layout), stated_by
        )


def _crossed_checks(folder: StrPath, manifest: Manifest, made: Mapping[str, Provenance]) -> Iterator[Check]:
    asked = {
        name: _read_config(folder, manifest, name, one)
        for name, one in made.items()
        if not one.docs and name != "categories"
    }
    if asked:
        yield check_noun_needed(asked)
    sizes = {name: one.categories * one.docs for name, one in made.items() if one.docs}
    if sizes and "queries" in asked:
        cell = max(sizes, key=sizes.__getitem__)
        yield check_word_overlap(cell, _read_config(folder, manifest, cell, made[cell]), asked["queries"])


def _nesting_faults(
    name: str, rows: list[Document], rules: RuleSet, docs: int, seen: dict[tuple[int, int], Document]
) -> Faults:
    """Adds the cell's documents to `seen`, so that each is parsed once however many cells hold it."""
    grid = [(doc, category.index, category.id) for doc in range(docs) for category in rules.categories]
    if [(row["doc_index"], row["category_index"], row["category_id"]) for row in rows] != grid:
        yield "nesting", f"{name} does not hold its grid of documents in order"
        return
    if len({row["id"] for row in rows}) != len(rows):
        yield "nesting", f"{name} repeats an id"
    for row in rows:
        if seen.setdefault((row["doc_index"], row["category_index"]), row) != row:
            yield "nesting", f"{row['id']} differs between {name} and another cell"


def _held_out(rules: RuleSet) -> WordFinder:
    """A held-out noun that a published file itself trains on is reported once, as that file's miss."""
    nouns = {noun for category in rules.categories for noun in category.eval_nouns}
    if rules.origin == PUBLISHED:
        nouns -= {noun for noun, _, _ in leaked_nouns(rules)}
    return WordFinder(nouns)


def _read_config(folder: StrPath, manifest: Manifest, name: str, made: Provenance) -> list[Any]:
    schema = DOCUMENT_SCHEMA if made.docs else SCHEMAS.get(name, QUESTION_SCHEMA)
    return _read(folder, manifest, name, schema, CORPORA_VERSION)


def _read(folder: StrPath, manifest: Manifest, name: str, schema: pa.Schema, version: str) -> list[Any]:
    record = manifest.configs[name]
    if record.data_version != version:
        raise InputError(f"{name} has data version {record.data_version}, and this package checks {version}")
    try:
        [split] = record.splits.values()
        table = pq.read_table(Path(folder, split.path)).cast(schema)
    except (OSError, ValueError, pa.ArrowException):
        raise InputError(f"{name} is missing, damaged, or has other columns") from None
    if any(table[column].null_count for column in {"text", "prompt", "choices", "checks"} & {*schema.names}):
        raise InputError(f"{name} has empty values")
    rows: list[Any] = table.to_pylist()
    return rows


def _report(
    promises: Mapping[str, str], faults: Iterable[tuple[str, str]], waived: Iterable[tuple[str, str]] = ()
) -> list[Check]:
    """One entry a promise. One that a published file misses passes, with `warning` set and the miss named."""
    checks = {name: Check(name=name, passed=True, detail=promise) for name, promise in promises.items()}
    for name, detail in _summaries(waived).items():
        checks[name] |= {"warning": True, "detail": f"NOT MET, and kept as published: {detail}"}
    for name, detail in _summaries(faults).items():
        checks[name] = {"name": name, "passed": False, "detail": detail}
    return list(checks.values())


def _summaries(faults: Iterable[tuple[str, str]]) -> dict[str, str]:
    causes = defaultdict(list)
    for name, cause in dict.fromkeys(faults):
        causes[name].append(cause)
    return {
        name: "; ".join(own[:FAULTS_SHOWN])
        + f"; and {len(own) - FAULTS_SHOWN} more" * (len(own) > FAULTS_SHOWN)
        for name, own in causes.items()
    }
