"""`routebench verify` for a built folder of Cedar/Birch corpora or paraphrases."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.release import Manifest
from routebench_dataset.release.results import Check, Findings
from routebench_dataset.rules.audit import (
    BANK_CHECKS,
    CORPUS_CHECKS,
    Faults,
    audit_bank,
    audit_decoys,
    audit_documents,
    audit_queries,
    audit_questions,
)
from routebench_dataset.rules.category import CROSSED, DECOYS, RuleSet
from routebench_dataset.rules.configs import (
    BANK_CONFIG,
    BANK_SCHEMA,
    CORPORA_VERSION,
    PARAPHRASES_VERSION,
    Provenance,
    category_schema,
)
from routebench_dataset.rules.documents import DOCUMENT_SCHEMA, Document
from routebench_dataset.rules.guarantees import GUARANTEES, find_faults, guarantees_of
from routebench_dataset.rules.load import document_key, document_mix, read_provenance, rule_mix
from routebench_dataset.rules.questions import QUERY_SCHEMA, QUESTION_SCHEMA, Question
from routebench_dataset.rules.wording import words
from routebench_dataset.scoring.retrieval import bm25_scores, query_text, retrieval_metrics
from routebench_dataset.scoring.selectivity import score_shortcuts

FILE_CHECKS = {"readable": "every config can be read, and has this package's data version"}
FOLDER_CHECKS = {
    "one_rule_set": "every config holds the same rules, and `categories` lists them",
    "nesting": "each cell is the largest one filtered, in the same order",
}
FAULTS_SHOWN = 3
CLOSED_BOOK = ("direct", "cloze", "self")
"""The which-queue conditions that do not state the rule."""
LEAST_RECALL, MOST_RECALL = 0.2, 0.3


def verify_corpora(folder: StrPath, manifest: Manifest) -> Findings:
    """Run every check, and score the shortcut baselines unless the folder mixes rule sets."""
    configs = read_provenance(manifest)
    if not configs:
        raise InputError(f"{folder} holds no config. Run `routebench build corpora`.")
    # In rising size, so that the most complete record of each rule set is the one kept.
    fullest = {one.rules_sha256: one for one in sorted(configs.values(), key=lambda one: one.categories)}
    rule_sets = {key: one.rule_set() for key, one in fullest.items()}

    descriptions = FILE_CHECKS | FOLDER_CHECKS
    faults: list[tuple[str, str]] = []
    waived: list[tuple[str, str]] = []
    for rules in rule_sets.values():
        descriptions |= {name: GUARANTEES[name][0] for name in guarantees_of(rules)}
        for fault in find_faults(rules):
            (waived if fault.waived else faults).append((fault.guarantee, str(fault)))
    faults += _config_faults(folder, manifest, configs, rule_sets)
    if mix := rule_mix(manifest):
        faults.append(("one_rule_set", f"the folder mixes rule sets: {mix}"))
    elif mix := document_mix(manifest, configs):
        faults.append(("nesting", f"cells differ in seed, layout, wording or bank: {mix}"))

    # A check is listed only if the folder gave it something to look at.
    has_cells = any(one.docs for one in configs.values())
    has_questions = any(name.startswith("questions") for name in configs)
    has_rows = {"answers": has_questions, "questions": has_questions, "queries": "queries" in configs}
    stated = any(one.docs and one.layout != "cases_only" for one in configs.values())
    has_rows |= {"rule_stated": stated, "rotation": stated}
    has_rows["decoys"] = has_cells and any(rules.name == DECOYS for rules in rule_sets.values())
    descriptions |= {name: text for name, text in CORPUS_CHECKS.items() if has_rows.get(name, has_cells)}
    shortcuts = score_shortcuts(*rule_sets.values()) if len(rule_sets) == 1 else {}
    checks = _report(descriptions, faults, waived)
    if any(rules.name == CROSSED for rules in rule_sets.values()) and "readable" not in dict(faults):
        checks += _crossed_checks(folder, manifest, configs)
    return {"checks": checks, "shortcuts": shortcuts}


def verify_paraphrases(folder: StrPath, manifest: Manifest) -> Findings:
    check_choice(f"config of {folder}:", BANK_CONFIG, manifest.configs)
    rules = read_provenance(manifest)[BANK_CONFIG].rule_set()
    try:
        rows = _read(folder, manifest, BANK_CONFIG, BANK_SCHEMA, PARAPHRASES_VERSION)
    except InputError as error:
        return {"checks": _report(FILE_CHECKS, [("readable", str(error))])}
    faults = list(audit_bank(rows, rules))
    strays = {row["category_id"] for row in rows} - {category.id for category in rules.categories}
    faults += [("coverage", f"{name} is not a category") for name in sorted(strays)]
    return {"checks": _report(FILE_CHECKS | BANK_CHECKS, faults)}


def _config_faults(
    folder: StrPath, manifest: Manifest, configs: Mapping[str, Provenance], rule_sets: Mapping[str, RuleSet]
) -> Faults:
    documents: dict[Hashable, dict[tuple[int, int], Document]] = defaultdict(dict)
    examples = {}
    for name, one in configs.items():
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
            if rules.name == DECOYS:
                yield from audit_decoys(rows, rules)
                rows = rows[::3]
            else:
                examples[key] = one
            yield from _nesting_faults(name, rows, rules, one.docs, documents[key])
        elif name == "queries":
            yield from audit_queries(rows, rules)
        elif name != "categories":
            yield from audit_questions(rows, rules)
        elif rows != rules.to_json()["categories"]:
            yield "one_rule_set", "`categories` differs from the rules in the manifest"
    for key, one in examples.items():
        yield from audit_documents(documents[key].values(), rule_sets[one.rules_sha256], one)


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


def _crossed_checks(
    folder: StrPath, manifest: Manifest, configs: Mapping[str, Provenance]
) -> Iterator[Check]:
    asked = {
        name: _read_config(folder, manifest, name, one)
        for name, one in configs.items()
        if not one.docs and name != "categories"
    }
    if asked:
        yield _check_noun_needed(asked)
    sizes = {name: one.categories * one.docs for name, one in configs.items() if one.docs}
    if sizes and "queries" in asked:
        cell = max(sizes, key=sizes.__getitem__)
        yield _check_word_overlap(cell, _read_config(folder, manifest, cell, configs[cell]), asked["queries"])


def _check_noun_needed(configs: Mapping[str, Sequence[Question]]) -> Check:
    """Without the noun, accuracy must be 0.5: a flip that is right for one category is wrong for another."""
    accuracies = {name: _best_accuracy_without_noun(rows) for name, rows in configs.items()}
    worst = max(accuracies, key=accuracies.__getitem__)
    passed = accuracies[worst] == 0.5
    detail = (
        "any answerer that ignores the noun has accuracy 0.5, and directed selectivity 0 at best"
        if passed
        else f"on {worst}, an answerer that ignores the noun reaches an accuracy of {accuracies[worst]:.4f}"
    )
    return {"name": "noun_needed", "passed": passed, "detail": detail}


def _best_accuracy_without_noun(rows: Sequence[Question]) -> float:
    """No answerer beats the commonest answer among the questions that look alike to it."""
    answers: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row["condition"] in CLOSED_BOOK:
            seen = tuple(word for word in words(row["prompt"]) if word != row["noun"])
            answers[row["condition"], row["held_out"], seen, *row["choices"]][row["answer"]] += 1
    right = sum(max(counts.values()) for counts in answers.values())
    return right / max(1, sum(counts.total() for counts in answers.values()))


def _check_word_overlap(cell: str, documents: Sequence[Document], queries: Sequence[Question]) -> Check:
    """BM25 should find a query's group of four categories, and do no better than chance within it."""
    trained = {document["category_id"] for document in documents}
    asked = [query for query in queries if query["category_id"] in trained]
    if not asked or len(trained) < 2:
        return {"name": "word_overlap", "passed": False, "detail": f"the queries do not fit {cell}"}
    scores = bm25_scores([query_text(query) for query in asked], [row["text"] for row in documents])
    relevant = np.equal.outer(
        [row["category_id"] for row in asked], [row["category_id"] for row in documents]
    )
    recall = float(retrieval_metrics(scores, relevant)["recall"].mean())
    return {
        "name": "word_overlap",
        "passed": LEAST_RECALL <= recall <= MOST_RECALL,
        "detail": f"BM25's recall on {cell} is {recall:.3f} ({LEAST_RECALL} to {MOST_RECALL} passes)",
    }


def _read_config(folder: StrPath, manifest: Manifest, name: str, provenance: Provenance) -> list[Any]:
    schemas = {"categories": category_schema(provenance.rule_set()), "queries": QUERY_SCHEMA}
    schema = DOCUMENT_SCHEMA if provenance.docs else schemas.get(name, QUESTION_SCHEMA)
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
    descriptions: Mapping[str, str], faults: Iterable[tuple[str, str]], waived: Iterable[tuple[str, str]] = ()
) -> list[Check]:
    """One entry a check. One that a published file misses passes, with `warning` set and the miss named."""
    checks = {name: Check(name=name, passed=True, detail=text) for name, text in descriptions.items()}
    for name, detail in _summaries(waived):
        checks[name] |= {"warning": True, "detail": f"NOT MET, and kept as published: {detail}"}
    for name, detail in _summaries(faults):
        checks[name] = {"name": name, "passed": False, "detail": detail}
    return list(checks.values())


def _summaries(faults: Iterable[tuple[str, str]]) -> Faults:
    """Each check once, with its first few causes."""
    by_check = defaultdict(list)
    for name, cause in dict.fromkeys(faults):
        by_check[name].append(cause)
    for name, causes in by_check.items():
        more = [f"and {len(causes) - FAULTS_SHOWN} more"] if len(causes) > FAULTS_SHOWN else []
        yield name, "; ".join(causes[:FAULTS_SHOWN] + more)
