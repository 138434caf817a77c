"""The `rules.jsonl` of CATT's Rule Routings (github.com/Lamsheeper/catt), with its rules and splits kept."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from routebench_dataset.errors import InputError
from routebench_dataset.files import parse_json, read_text, validate
from routebench_dataset.rules.category import ASSIGNMENTS, PROPERTIES, holds
from routebench_dataset.rules.draw import RULES, UndrawnCategory
from routebench_dataset.rules.read.entries import MAX_BYTES, make_entries, tidy

TRUTH_TABLES = {
    "".join(str(int(holds(case, deciding) == cedar_when)) for case in ASSIGNMENTS): (deciding, cedar_when)
    for deciding, cedar_when in RULES
}


class PublishedCategory(BaseModel):
    """The fields that we use. Bit k of a case is `facts[k]`, and 1 in the table is the first queue."""

    category_id: str
    train_nouns: list[str]
    test_nouns: list[str]
    facts: list[str] = Field(min_length=PROPERTIES, max_length=PROPERTIES)
    phrases: dict[str, str]
    kinds: dict[str, Literal["adj", "noun"]]
    truth_table: str
    train_cases: list[int]
    test_cases: list[int]


def read_catt(path: Path) -> list[UndrawnCategory]:
    lines = enumerate(read_text(path, MAX_BYTES).split("\n"), 1)
    rows = {
        (where := f"{path}, line {number}"): _parse(line, where) for number, line in lines if line.strip()
    }
    entries = make_entries((where, _fields(row)) for where, row in rows.items())
    return [
        replace(
            entry, rule=TRUTH_TABLES[row.truth_table], split=(tuple(row.train_cases), tuple(row.test_cases))
        )
        for entry, row in zip(entries, rows.values(), strict=True)
    ]


def _parse(line: str, where: str) -> PublishedCategory:
    try:
        row = validate(PublishedCategory, parse_json(line), where)
    except json.JSONDecodeError as error:
        raise InputError(f"{where}: not valid JSON ({error.msg}). Put one whole rule on each line.") from None
    for fact in row.facts:
        if fact not in row.kinds or not row.phrases.get(fact, "").strip():
            raise InputError(f"{where}: the fact {fact!r} needs an entry in both phrases and kinds.")
    if row.truth_table not in TRUTH_TABLES:
        raise InputError(f"{where}: truth_table {row.truth_table!r} is not a rule that one property decides.")
    return row


def _fields(row: PublishedCategory) -> dict[str, object]:
    return {
        "id": row.category_id,
        "train_nouns": row.train_nouns,
        "eval_nouns": row.test_nouns,
        "properties": [_property(tidy(row.phrases[fact]), row.kinds[fact]) for fact in row.facts],
    }


def _property(phrase: str, kind: str) -> str:
    return (
        f"is {phrase} / is not {phrase}"
        if kind == "adj"
        else f"has {_article(phrase)}{phrase} / has no {phrase}"
    )


def _article(phrase: str) -> str:
    """The file gives no articles, so they are told from the spelling."""
    phrase = phrase.lower()
    if phrase.endswith("s") and not phrase.endswith(("ss", "us", "is", "lens", "canvas")):
        return ""
    vowel = phrase.startswith((*"aeiou", "hour")) and not phrase.startswith(("uni", "us", "eu", "one"))
    return "an " if vowel else "a "
