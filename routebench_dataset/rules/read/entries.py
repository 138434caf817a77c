"""A category as a user writes it. The TOML file holds these fields, and the other formats map onto them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_toml, validate
from routebench_dataset.formats import Format
from routebench_dataset.rules.category import PROPERTIES, Property
from routebench_dataset.rules.draw import RULES, UndrawnCategory
from routebench_dataset.rules.guarantees import MAX_PHRASE
from routebench_dataset.rules.words import words

MAX_BYTES = 8 << 20
CLOSING_MARKS = re.compile(r"(?<!\.\w) ?[.,;:!?。]+(?= / |$)")


def tidy(text: str) -> str:
    """One line with single spaces. A zero-width space, which pasting leaves behind, is dropped."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


def _phrase(text: str) -> str:
    text = tidy(text)
    if not words(text) or any(unicodedata.category(char) in ("Cc", "Cs") for char in text):
        raise ValueError(f"{text!r} has no word, or has a control character")
    if len(text) > MAX_PHRASE:
        raise ValueError(f"longer than {MAX_PHRASE} characters")
    return text


def _mid_sentence(text: str) -> str:
    """Less any closing punctuation, in either half of a property. "made in the U.S." keeps its full stop."""
    return CLOSING_MARKS.sub("", text)


Phrase = Annotated[str, AfterValidator(_phrase), AfterValidator(_mid_sentence)]
Id = Annotated[
    str, AfterValidator(_phrase), AfterValidator(str.lower)
]  # it seeds the draws, whatever its case


class CategoryFields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    train_nouns: list[Phrase] = Field(min_length=1)
    eval_nouns: list[Phrase] = Field(min_length=1)
    properties: list[Phrase] = []
    twin_of: Id | None = None
    first_queue_when: Phrase | None = None


def read_toml_entries(path: Path) -> list[UndrawnCategory]:
    values = read_toml(path, MAX_BYTES)
    if (version := values.pop("format_version", Format.CATEGORIES.version)) != Format.CATEGORIES.version:
        raise InputError(
            f"{path} has format version {version!r}, and this routebench reads {Format.CATEGORIES.version}."
        )
    tables = values.pop("category", [])
    if values or not isinstance(tables, list):
        found = next(iter(values), "[category]")
        raise InputError(f"{path}: unexpected {found!r}. Open each category with a line [[category]].")
    return make_entries((f"{path}, category {number}", table) for number, table in enumerate(tables, 1))


def make_entries(rows: Iterable[tuple[str, Mapping[str, Any]]]) -> list[UndrawnCategory]:
    """Each row is its place in the file, and the fields of `CategoryFields`."""
    entries: dict[str, UndrawnCategory] = {}
    for where, fields in rows:
        written = validate(CategoryFields, fields, where)
        where = f"{where} ({written.id})"
        try:
            entries[written.id] = _entry(written, entries, where)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return list(entries.values())


def link_twins(entries: list[UndrawnCategory]) -> list[UndrawnCategory]:
    """Categories with the same properties are twins, marked or not, unless the file gives them one rule."""
    latest: dict[frozenset[Property], UndrawnCategory] = {}
    linked = []
    for entry in entries:
        earlier = latest.get(frozenset(entry.properties))
        latest[frozenset(entry.properties)] = entry
        if earlier and not entry.twin_of and not _same_rule(earlier, entry):
            entry = replace(entry, twin_of=earlier.id)
        linked.append(entry)
    return linked


def _same_rule(one: UndrawnCategory, other: UndrawnCategory) -> bool:
    return bool(one.rule and other.rule and one.leads_first(one.rule) == other.leads_first(other.rule))


def _entry(written: CategoryFields, earlier: Mapping[str, UndrawnCategory], where: str) -> UndrawnCategory:
    if written.id in earlier:
        raise InputError("an earlier category has this id. Give each its own.")
    twin = earlier.get(written.twin_of or "")
    if written.twin_of and not twin:
        raise InputError(f"twin_of names {written.twin_of!r}, which is not the id of an earlier category.")
    if twin and not written.properties:
        properties = twin.properties
    elif len(written.properties) == PROPERTIES:
        properties = tuple(map(Property.parse, written.properties))
    else:
        raise InputError(f"it has {len(written.properties)} properties. Give {PROPERTIES}, or twin_of.")
    nouns = tuple(written.train_nouns), tuple(written.eval_nouns)
    entry = UndrawnCategory(written.id, *nouns, properties, twin.id if twin else None, where=where)
    if written.first_queue_when is None:
        return entry
    rules = {entry.leads_first(rule).casefold(): rule for rule in RULES}
    if written.first_queue_when.casefold() not in rules:
        raise InputError(
            f"first_queue_when is {written.first_queue_when!r}. Choose from: {', '.join(rules)}."
        )
    return replace(entry, rule=rules[written.first_queue_when.casefold()])
