"""The configs of the two Cedar/Birch datasets, and what a manifest records about each."""

import json
import re
from dataclasses import dataclass
from typing import Literal, Self

import pyarrow as pa
from pydantic import BaseModel

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.rules.category import RuleSet
from routebench_dataset.rules.documents import check_docs

CORPORA, PARAPHRASES = "cedar-birch", "cedar-birch-paraphrases"
CORPORA_VERSION = "1.0.0"
PARAPHRASES_VERSION = "1.0.0"
BANK_CONFIG = "default"

CATEGORY_COUNTS = (25, 50, 100)
DOC_COUNTS = (1, 5, 10, 20, 30, 40, 50)

_TEXTS, _NUMBERS = pa.list_(pa.string()), pa.list_(pa.int32())
CATEGORY_SCHEMA = pa.schema(
    {
        "category_id": pa.string(),
        "category_index": pa.int32(),
        "train_nouns": _TEXTS,
        "eval_nouns": _TEXTS,
        "properties": _TEXTS,
        "negations": _TEXTS,
        "deciding": pa.int32(),
        "cedar_when": pa.bool_(),
        "train_assignments": _NUMBERS,
        "eval_assignments": _NUMBERS,
        "twin_id": pa.string(),
    }
)
BANK_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "category_id": pa.string(),
        "text": pa.string(),
        "rule": pa.struct(dict.fromkeys(("property", "queue_if_true", "queue_if_false"), pa.string())),
        "source": pa.string(),
        "checks": _TEXTS,
    }
)


@dataclass(frozen=True)
class Config:
    name: str
    kind: Literal["documents", "categories", "questions"]
    categories: int
    docs: int = 0

    @property
    def split(self) -> str:
        return "test" if self.kind == "questions" else "train"

    @property
    def summary(self) -> str:
        return {
            "documents": f"{self.categories} categories, {self.docs} documents each",
            "categories": "Each category's nouns, properties, rule and split",
            "questions": f"Questions on {self.categories} categories",
        }[self.kind]


def grid(total: int) -> list[str]:
    """The configs of a whole build. The largest always holds every category."""
    smaller = [count for count in CATEGORY_COUNTS if count < total]
    cells = [f"c{count}_d{docs}" for count in (*smaller, total) for docs in DOC_COUNTS]
    return [*cells, "categories", "questions", *(f"questions_c{count}" for count in smaller)]


def parse_config(name: str, total: int) -> Config:
    """Any counts will do, such as `c4_d10` or `questions_c4`, up to the `total` of categories."""
    if match := re.fullmatch(r"c([1-9][0-9]{0,8})_d([1-9][0-9]{0,8})", name):
        config = Config(name, "documents", int(match[1]), int(match[2]))
        check_docs(config.docs)
    elif match := re.fullmatch(r"questions_c([1-9][0-9]{0,8})", name):
        config = Config(name, "questions", int(match[1]))
    else:
        check_choice("config", name, grid(total))
        config = Config(name, "categories" if name == "categories" else "questions", total)
    if config.categories > total:
        raise InputError(f"{name} needs {config.categories} categories, and there are only {total}.")
    return config


class Provenance(BaseModel):
    """A config's `parameters`. Each config carries its own rules, since any one may be rebuilt alone."""

    categories: int
    origin: str
    rules_sha256: str
    """Of the whole rule set, so it is the same in every config that was cut from it."""
    rules: str
    """The config's part of the rule set, as one line of JSON: indented, it would swamp the manifest."""
    docs: int | None = None
    layout: str | None = None
    wording: str | None = None
    bank_sources: list[str] = []
    bank_sha256: str | None = None
    example: str | None = None

    @classmethod
    def of(cls, rules: RuleSet, categories: int) -> Self:
        return cls(
            categories=categories,
            origin=rules.origin,
            rules_sha256=rules.fingerprint(),
            rules=json.dumps(rules.first(categories).to_json(), separators=(",", ":")),
        )

    def rule_set(self) -> RuleSet:
        try:
            rules = RuleSet.from_json(json.loads(self.rules))
        except (ValueError, KeyError, TypeError):
            raise InputError("The rules in manifest.json are damaged. Build or download it again.") from None
        return RuleSet(rules.categories, rules.queues, self.origin)
