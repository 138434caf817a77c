"""Reading a category file into a checked rule set: our TOML, a spreadsheet's CSV, or CATT's `rules.jsonl`.

Each format's reader gives the fields of `CategoryFields`, so that all three are validated alike.
"""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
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
    DATA,
    DEFAULT,
    PROPERTIES,
    PUBLISHED,
    QUEUES,
    RULE_SETS,
    TABLE,
    USER_FILE,
    Property,
    RuleSet,
    holds,
)
from routebench_dataset.rules.draw import RULES, UndrawnCategory, cross, draw_rules, without_rules
from routebench_dataset.rules.guarantees import MAX_PHRASE, check_queues, find_faults
from routebench_dataset.rules.wording import words

BUILT_IN_FILE = DATA / "categories.toml"
MAX_BYTES = 8 << 20
MAX_CATEGORIES = 5000
FAULTS_SHOWN = 5
# Closing punctuation, in either half of a property. "made in the U.S." keeps its full stop.
CLOSING_MARKS = re.compile(r"(?<!\.\w) ?[.,;:!?。]+(?= / |$)")

# A spreadsheet's columns.
NOUNS = ("train_nouns", "eval_nouns")
PROPERTY_COLUMNS = tuple(f"property_{number + 1}" for number in range(PROPERTIES))
REQUIRED = ("id", *NOUNS, *PROPERTY_COLUMNS)
COLUMNS = {name.replace("_", ""): name for name in (*REQUIRED, "twin_of", "first_queue_when")}
DELIMITERS = ",;\t|"

# CATT gives a rule as its queue for each of the sixteen assignments.
TRUTH_TABLES = {
    "".join(str(int(holds(case, deciding) == cedar_when)) for case in ASSIGNMENTS): (deciding, cedar_when)
    for deciding, cedar_when in RULES
}


@cache
def default_rules(seed: int = 0, queues: tuple[str, str] = QUEUES, rule_set: str = DEFAULT) -> RuleSet:
    """Draw rules for the built-in categories.

    Args:
        seed: Draws each category's rule and its held-out assignments.
        queues: The two queue names.
        rule_set: default, crossed, table or decoys: see `RuleSet`.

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
        rule_set: default, crossed, table or decoys. The crossed set takes no file.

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
    readers = {".toml": read_toml_entries, ".csv": _read_sheet, ".tsv": _read_sheet, ".jsonl": _read_catt}
    reader = readers.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(readers)}.")
    entries = _link_twins(reader(path))
    if not 1 <= len(entries) <= MAX_CATEGORIES:
        raise InputError(f"{path} has {len(entries)} categories. Give from 1 to {MAX_CATEGORIES}.")
    origin = BUILT_IN if file is None else PUBLISHED if reader is _read_catt else USER_FILE
    rules = replace(draw_rules(entries, seed, check_queues(queues)), origin=origin)
    if rule_set == CROSSED:
        rules = cross(rules, seed)
    elif rule_set == TABLE:
        rules = without_rules(rules, seed)
    rules = replace(rules, name=rule_set)

    faults = [fault for fault in find_faults(rules) if not fault.waived]
    if faults and file is None:
        raise InputError(f"The queue names clash with a built-in category ({faults[0]}). Choose others.")
    if faults:
        lines = [f"{entries[fault.category.index].where}: {fault.cause}." for fault in faults[:FAULTS_SHOWN]]
        more = [f"And {len(faults) - FAULTS_SHOWN} more."] if len(faults) > FAULTS_SHOWN else []
        raise InputError("\n".join(lines + more))
    return rules


def _tidy(text: str) -> str:
    """One line with single spaces. A zero-width space, which pasting leaves behind, is dropped."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


def _phrase(text: str) -> str:
    text = _tidy(text)
    if not words(text) or any(unicodedata.category(char) in ("Cc", "Cs") for char in text):
        raise ValueError(f"{text!r} has no word, or has a control character")
    if len(text) > MAX_PHRASE:
        raise ValueError(f"longer than {MAX_PHRASE} characters")
    return text


Phrase = Annotated[str, AfterValidator(_phrase), AfterValidator(lambda text: CLOSING_MARKS.sub("", text))]
# An id seeds the draws, which its case must not change.
Id = Annotated[str, AfterValidator(_phrase), AfterValidator(str.lower)]


class CategoryFields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    train_nouns: list[Phrase] = Field(min_length=1)
    eval_nouns: list[Phrase] = Field(min_length=1)
    properties: list[Phrase] = []
    twin_of: Id | None = None
    first_queue_when: Phrase | None = None


def _make_entries(rows: Iterable[tuple[str, Mapping[str, Any]]]) -> list[UndrawnCategory]:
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


def _entry(written: CategoryFields, earlier: Mapping[str, UndrawnCategory], where: str) -> UndrawnCategory:
    if written.id in earlier:
        raise InputError("an earlier category has this id. Give each a different one.")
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


def _link_twins(entries: list[UndrawnCategory]) -> list[UndrawnCategory]:
    """Categories with the same properties are twins, marked or not, unless the file gives them one rule."""
    latest: dict[frozenset[Property], UndrawnCategory] = {}
    linked = []
    for entry in entries:
        earlier = latest.get(frozenset(entry.properties))
        latest[frozenset(entry.properties)] = entry
        rule = entry.rule and entry.leads_first(entry.rule)
        if earlier and not entry.twin_of and not (earlier.rule and earlier.leads_first(earlier.rule) == rule):
            entry = replace(entry, twin_of=earlier.id)
        linked.append(entry)
    return linked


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
    return _make_entries((f"{path}, category {number}", table) for number, table in enumerate(tables, 1))


class CattCategory(BaseModel):
    """What we use of a line of CATT's file. Bit k of a case is `facts[k]`, and 1 is the first queue."""

    category_id: str
    train_nouns: list[str]
    test_nouns: list[str]
    facts: list[str] = Field(min_length=PROPERTIES, max_length=PROPERTIES)
    phrases: dict[str, str]
    kinds: dict[str, Literal["adj", "noun"]]
    truth_table: str
    train_cases: list[int]
    test_cases: list[int]

    def fields(self) -> dict[str, object]:
        """Those of `CategoryFields`."""
        return {
            "id": self.category_id,
            "train_nouns": self.train_nouns,
            "eval_nouns": self.test_nouns,
            "properties": [self._property(fact) for fact in self.facts],
        }

    def _property(self, fact: str) -> str:
        phrase = _tidy(self.phrases[fact])
        if self.kinds[fact] == "adj":
            return f"is {phrase} / is not {phrase}"
        return f"has {_article(phrase)}{phrase} / has no {phrase}"


def _read_catt(path: Path) -> list[UndrawnCategory]:
    lines = enumerate(read_text(path, MAX_BYTES).split("\n"), 1)
    places = {f"{path}, line {number}": line for number, line in lines if line.strip()}
    rows = {where: _parse_catt(line, where) for where, line in places.items()}
    entries = _make_entries((where, row.fields()) for where, row in rows.items())
    return [
        replace(
            entry, rule=TRUTH_TABLES[row.truth_table], split=(tuple(row.train_cases), tuple(row.test_cases))
        )
        for entry, row in zip(entries, rows.values(), strict=True)
    ]


def _parse_catt(line: str, where: str) -> CattCategory:
    try:
        row = validate(CattCategory, parse_json(line), where)
    except json.JSONDecodeError as error:
        raise InputError(f"{where}: not valid JSON ({error.msg}). Put one whole rule on each line.") from None
    for fact in row.facts:
        if fact not in row.kinds or not row.phrases.get(fact, "").strip():
            raise InputError(f"{where}: the fact {fact!r} needs an entry in both phrases and kinds.")
    if row.truth_table not in TRUTH_TABLES:
        raise InputError(f"{where}: truth_table {row.truth_table!r} is not a rule that one property decides.")
    return row


def _article(phrase: str) -> str:
    """The file gives no articles, so they are told from the spelling."""
    phrase = phrase.lower()
    if phrase.endswith("s") and not phrase.endswith(("ss", "us", "is", "lens", "canvas")):
        return ""
    vowel = phrase.startswith((*"aeiou", "hour")) and not phrase.startswith(("uni", "us", "eu", "one"))
    return "an " if vowel else "a "


def _read_sheet(path: Path) -> list[UndrawnCategory]:
    lines = [line + "\n" for line in read_text(path, MAX_BYTES).split("\n")]
    start, delimiter = _find_header(lines, path)
    rows: list[tuple[str, list[str]]] = []
    try:
        for cells in csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True):
            rows.append((f"{path}, row {start + len(rows) + 1}", [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {start + len(rows) + 1}: {error}. Check its quotation marks."
        ) from None
    header = _read_header(*rows[0])
    return _make_entries(
        (where, _sheet_fields(header, cells, where, delimiter))
        for where, cells in rows
        if any(cells) and list(map(_column, cells)) != header
    )


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The header's line and delimiter. Whatever stands above it is a title."""
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            if len(set(map(_column, line.split(delimiter))) & set(REQUIRED)) > 2:
                return number, delimiter
    raise InputError(f"{path} has no header row. It needs the columns {', '.join(REQUIRED)}.")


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


def _sheet_fields(header: list[str], cells: list[str], where: str, delimiter: str) -> dict[str, object]:
    row = {column: cell for column, cell in zip_longest(header, cells, fillvalue="") if cell}
    if "" in row:
        raise InputError(f"{where}: {row['']!r} is under no heading. Quote cells that hold {delimiter!r}.")
    if empty := [name for name in ("id", *NOUNS) if name not in row]:
        raise InputError(f"{where}: {empty[0]} is empty. Fill it in, or delete the row.")
    nouns = {name: [_plain_case(n) for n in re.split(r"[,;|\n]", row[name]) if n.strip()] for name in NOUNS}
    properties = [_tidy(row[name]).split(" / ") for name in PROPERTY_COLUMNS if name in row]
    return {
        **{name: row.get(name) for name in ("id", "twin_of", "first_queue_when")},
        **nouns,
        "properties": [" / ".join(map(_plain_case, halves)) for halves in properties],
    }


def _plain_case(text: str) -> str:
    """Undo the capitals that a sheet adds, since these words go mid-sentence. "USB stick" stays."""
    text = _tidy(text)
    if text.isupper() or text.istitle():
        return text.lower()
    parts = text.split(" ")
    count = 1 if any(part[:1].islower() for part in parts) else len(parts)
    return " ".join([*map(_lower_capitalised, parts[:count]), *parts[count:]])


def _lower_capitalised(word: str) -> str:
    """`istitle` alone misses "Doesn't". "T-shirt" stays."""
    return word.lower() if word.istitle() or (word[:2].isalpha() and word[1:].islower()) else word
