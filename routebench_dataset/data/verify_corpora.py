"""Checking every guarantee of a built folder of Cedar/Birch corpora or paraphrases."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.data.load_rules import document_key, document_mix, read_provenance, rule_mix
from routebench_dataset.data.verify_crossed import check_noun_needed, check_word_overlap
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.release import Manifest
from routebench_dataset.results.verify import Check, Findings
from routebench_dataset.rules import LAYOUTS, Document, RuleSet
from routebench_dataset.rules.bank import FRAME_SOURCE
from routebench_dataset.rules.bank_audit import BANK_CHECKS, audit_bank
from routebench_dataset.rules.category import CROSSED, PUBLISHED
from routebench_dataset.rules.configs import (
    BANK_CONFIG,
    BANK_SCHEMA,
    CATEGORY_SCHEMA,
    CORPORA_VERSION,
    PARAPHRASES_VERSION,
    Provenance,
)
from routebench_dataset.rules.corpus_audit import (
    CORPUS_CHECKS,
    audit_documents,
    audit_queries,
    audit_questions,
)
from routebench_dataset.rules.documents import DOCUMENT_SCHEMA
from routebench_dataset.rules.guarantees import GUARANTEES, find_faults, guarantees_of, leaked_nouns
from routebench_dataset.rules.queries import QUERY_SCHEMA
from routebench_dataset.rules.questions import QUESTION_SCHEMA
from routebench_dataset.rules.statements import StatementChecker
from routebench_dataset.rules.words import WordFinder
from routebench_dataset.scoring.shortcuts import score_shortcuts

FILE_CHECKS = {"readable": "every config can be read, and has this package's data version"}
FOLDER_CHECKS = {
    "one_rule_set": "every config holds the same rules, and `categories` lists them",
    "nesting": "each cell is the largest one filtered, in the same order",
}
SCHEMAS = {"categories": CATEGORY_SCHEMA, "queries": QUERY_SCHEMA}
FAULTS_SHOWN = 3

Faults = Iterator[tuple[str, str]]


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
