"""Category files to checked rule sets: our TOML, a spreadsheet's CSV, or CATT's `rules.jsonl`."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, parse_json, read_text, read_toml, validate
from routebench_dataset.formats import Format
from routebench_dataset.progress import say
from routebench_dataset.rules.category import (
    ASSIGNMENTS,
    BUILT_IN,
    CROSSED,
    DEFAULT,
    OWN_FILE,
    PROPERTIES,
    PUBLISHED,
    QUEUES,
    RULE_SETS,
    Property,
    RuleSet,
    holds,
)
from routebench_dataset.rules.draw import RULES, UndrawnCategory, cross, draw_rules
from routebench_dataset.rules.guarantees import MAX_PHRASE, check_queues, find_faults
from routebench_dataset.rules.wording import words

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
    entries = make_entries((where, _published_fields(row)) for where, row in rows.items())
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


def _published_fields(row: PublishedCategory) -> dict[str, object]:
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


NOUNS = ("train_nouns", "eval_nouns")
PROPERTY_COLUMNS = tuple(f"property_{number + 1}" for number in range(PROPERTIES))
REQUIRED = ("id", *NOUNS, *PROPERTY_COLUMNS)
COLUMNS = {name.replace("_", ""): name for name in (*REQUIRED, "twin_of", "first_queue_when")}
DELIMITERS = ",;\t|"


def read_sheet(path: Path) -> list[UndrawnCategory]:
    return make_entries(_categories(path))


def _categories(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = [line + "\n" for line in read_text(path, MAX_BYTES).split("\n")]
    start, delimiter = _find_header(lines, path)
    rows = _rows(lines, start, delimiter, path)
    header = _read_header(*next(rows))
    for where, cells in rows:
        columns = [*header, *[""] * len(cells)]
        if not any(cells) or list(map(_column, cells)) == header:
            continue
        if stray := [cell for column, cell in zip(columns, cells, strict=False) if cell and not column]:
            raise InputError(
                f"{where}: {stray[0]!r} is under no heading. Quote cells that hold {delimiter!r}."
            )
        named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        yield where, _fields(named, where)


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The header tells the delimiter. Whatever stands above it is a title."""
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            if len(set(map(_column, line.split(delimiter))) & set(REQUIRED)) > 2:
                return number, delimiter
    raise InputError(f"{path} has no header row. It needs the columns {', '.join(REQUIRED)}.")


def _rows(lines: list[str], start: int, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    number = start + 1
    try:
        for cells in csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True):
            yield f"{path}, row {number}", [cell.strip() for cell in cells]
            number += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}. Check its quotation marks.") from None


def _read_header(where: str, cells: list[str]) -> list[str]:
    header = list(map(_column, cells))
    if missing := [name for name in REQUIRED if name not in header]:
        raise InputError(f"{where}: the header lacks {', '.join(missing)}.")
    for name in COLUMNS.values():
        if header.count(name) > 1:
            raise InputError(f"{where}: the header has {name} twice. Remove one.")
    if unknown := [name for name in header if name and name not in COLUMNS.values()]:
        say(f"Warning: {where}: ignoring the column {', '.join(map(repr, unknown))}.")
    return header


def _column(heading: str) -> str:
    return COLUMNS.get(re.sub(r"[\W_]", "", heading.casefold()), heading)


def _fields(cells: dict[str, str], where: str) -> dict[str, Any]:
    if empty := [name for name in ("id", *NOUNS) if name not in cells]:
        raise InputError(f"{where}: {empty[0]} is empty. Fill it in, or delete the row.")
    lists = {name: [_plain_case(n) for n in re.split(r"[,;|\n]", cells[name]) if n.strip()] for name in NOUNS}
    return lists | {
        "id": cells["id"],
        "properties": [
            " / ".join(map(_plain_case, tidy(cells[name]).split(" / ")))
            for name in PROPERTY_COLUMNS
            if name in cells
        ],
        "twin_of": cells.get("twin_of"),
        "first_queue_when": cells.get("first_queue_when"),
    }


def _plain_case(text: str) -> str:
    """Undo the capitals that a sheet adds, since these words go mid-sentence. "USB stick" keeps its own."""
    text = tidy(text)
    if text.isupper() or text.istitle():
        return text.lower()
    parts = text.split(" ")
    count = 1 if any(part[:1].islower() for part in parts) else len(parts)
    return " ".join([*map(_lower_capitalised, parts[:count]), *parts[count:]])


def _lower_capitalised(word: str) -> str:
    """`istitle` alone misses "Doesn't". "T-shirt" stays."""
    return word.lower() if word.istitle() or (word[:2].isalpha() and word[1:].islower()) else word


BUILT_IN_FILE = Path(__file__).parent / "data" / "categories.toml"
READERS = {".toml": read_toml_entries, ".csv": read_sheet, ".tsv": read_sheet, ".jsonl": read_catt}
MAX_CATEGORIES = 5000
FAULTS_SHOWN = 5


@cache
def default_rules(seed: int = 0, queues: tuple[str, str] = QUEUES, rule_set: str = DEFAULT) -> RuleSet:
    """Draw rules for the built-in categories.

    Args:
        seed: Draws each category's rule and its held-out assignments.
        queues: The two queue names.
        rule_set: default, or crossed: groups of four categories that only their nouns tell apart.

    Returns:
        All the built-in categories.

    Raises:
        InputError: The seed is negative, the rule set is unknown, or the queue names clash with each other or
            with a category.
    """
    return read_rules(None, seed, queues, rule_set)


def read_rules(
    file: StrPath | None, seed: int = 0, queues: Sequence[str] = QUEUES, rule_set: str = DEFAULT
) -> RuleSet:
    """Read categories, and draw whatever they leave open.

    Args:
        file: Our TOML, a spreadsheet's CSV or TSV, or CATT's `rules.jsonl`. None is the built-in categories.
        seed: Draws each rule and split that the file does not fix.
        queues: The two queue names.
        rule_set: default, or crossed, which regroups the built-in categories and takes no file.

    Returns:
        The categories, in the file's order.

    Raises:
        InputError: The file cannot be read, or a category breaks a guarantee. The message names its row.
    """
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    check_choice("rule set", rule_set, RULE_SETS)
    if rule_set == CROSSED and file is not None:
        raise InputError("The crossed rule set is made of the built-in categories. Leave out the file.")
    path = BUILT_IN_FILE if file is None else Path(file)
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(READERS)}.")
    entries = link_twins(reader(path))
    if not 1 <= len(entries) <= MAX_CATEGORIES:
        raise InputError(f"{path} has {len(entries)} categories. Give from 1 to {MAX_CATEGORIES}.")
    origin = BUILT_IN if file is None else PUBLISHED if reader is read_catt else OWN_FILE
    rules = replace(draw_rules(entries, seed, check_queues(queues)), origin=origin)
    if rule_set == CROSSED:
        rules = cross(rules, seed)

    faults = [fault for fault in find_faults(rules) if not fault.waived]
    if faults and file is None:
        raise InputError(f"The queue names clash with a built-in category ({faults[0]}). Choose others.")
    if faults:
        lines = [f"{entries[fault.category.index].where}: {fault.cause}." for fault in faults[:FAULTS_SHOWN]]
        more = [f"And {len(faults) - FAULTS_SHOWN} more."] if len(faults) > FAULTS_SHOWN else []
        raise InputError("\n".join(lines + more))
    return rules
