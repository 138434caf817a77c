import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.rules import read_rules
from tests.rules.samples import CSV, TOML, write, write_published


def with_delimiter(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(csv.reader(CSV.splitlines()))
    return text.getvalue()


def test_toml(tmp_path):
    seating, tables, cups = read_rules(write(tmp_path, "a.toml", TOML)).categories
    assert (seating.deciding, seating.cedar_when) == (1, False)
    assert (seating.twin_id, tables.twin_id, cups.twin_id) == ("tables", "seating", None)
    assert tables.train_nouns == ("desk", "café table")
    assert tables.phrases(0) == ["is not painted", "has no cushion", "is not wobbly", "does not need oil"]


SHEETS = {
    "clean": CSV,
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "UTF-16 with tabs": with_delimiter("\t").encode("utf-16"),
    "Excel on a Mac": CSV.replace("\n", "\r").encode("mac_roman"),
    "Excel on Windows": with_delimiter(";").replace("\n", "\r\n").encode("cp1252"),
    "semicolons": with_delimiter(";"),
    "semicolons in a cell": CSV.replace(", ", "; "),
    "upper case": CSV.upper(),
    "title case": CSV.title(),
    "spaced headings": CSV.replace("_", " "),
    "blank rows": "\n" + CSV.replace("\n", "\n\n,,,\n"),
    "title row": 'Our "categories", id and all;,,\n' + CSV,
    "full stops": CSV.replace("oil", "oil.").replace("pew", "pew.").replace("cushion", "cushion."),
    "notes": CSV.replace("\n", ",notes\n"),
    "decomposed accent": CSV.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheet_reads_as_the_toml_does(tmp_path, name):
    assert read_rules(write(tmp_path, "a.CSV", SHEETS[name])) == read_rules(write(tmp_path, "a.toml", TOML))


@pytest.mark.parametrize(
    ("cell", "negative"),
    [
        ("Has a USB port", "has no USB port"),
        ("Has A USB Port", "has no USB port"),
        ("Has a Geiger counter", "has no Geiger counter"),
        ("Has A T-shirt Print", "has no T-shirt print"),
        ("Hums / Doesn't hum", "doesn't hum"),
        ("Hums / Doesn't Hum", "doesn't hum"),
    ],
)
def test_a_sheet_keeps_only_capitals_that_belong_to_a_word(tmp_path, cell, negative):
    rules = read_rules(write(tmp_path, "a.csv", CSV.replace("has a handle", cell)))
    assert rules.categories[2].properties[1].negative == negative


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("is blue", "blue", r"row 5 \(cups\): Cannot negate the property 'blue'"),
        ("is blue", "", "row 5.*3 properties"),
        ("is blue", "is chipped", "row 5.*not independent"),
        ("cups,", "Seating,", "row 5.*earlier category has this id"),
        ('"cup, beaker"', "", "row 5: train_nouns is empty"),
        ('"cup, beaker"', "chair", "row 5.*'chair' already belongs to seating"),
        ("has a handle", "has a pew", "row 5.*held-out noun of seating"),
        ("emblem,,", "emblem,,,extra", "row 5: 'extra' is under no heading"),
        ('"mug, tumbler"', '"mug, tumbler', "row 5.*quotation marks"),
        (",seating,\n", ",sofas,\n", "row 4.*twin_of names 'sofas'"),
        (",seating,\n", ",seating,has no cushion\n", "row 4.*same rule"),
        ("has no cushion", "is soft", "row 3.*first_queue_when is 'is soft'"),
        ("property_4", "property_5", "row 2.*lacks property_4"),
        ("twin_of", "id", "row 2.*id twice"),
        ("beaker", "b" * 201, "row 5.*longer than 200"),
    ],
)
def test_a_fault_names_its_row_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_rules(write(tmp_path, "a.csv", "A title\n" + CSV.replace(old, new)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", TOML.replace("twin_of", "twin"), "category 2: twin: no such"),
        ("a.toml", TOML.replace("[[category]]", "[[categories]]"), "unexpected 'categories'"),
        ("a.toml", "format_version = 2\n" + TOML, "format version 2"),
        ("a.toml", "", "0 categories"),
        ("a.csv", "a,b\n1,2", "no header row"),
        ("a.csv", bytes(range(256)), "Save the file as UTF-8"),
        ("a.csv", " " * (8 << 20) + CSV, "limit of 8 MiB"),
        ("a.jsonl", "\n{", "line 2: not valid JSON"),
        ("a.jsonl", "[" * 50_000, "nested too deeply"),
        ("a.xlsx", CSV, "Save it as one of"),
    ],
    ids=range(10),
)
def test_a_bad_file(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_rules(write(tmp_path, name, text))


def test_an_ignored_column_is_named(tmp_path, capsys):
    read_rules(write(tmp_path, "a.csv", CSV.replace("first_queue_when", "rule")))
    assert "ignoring the column 'rule'" in capsys.readouterr().err


def test_unmarked_twins_are_found(tmp_path):
    same = "has a cushion,is painted,needs oil / does not need oil,is wobbly,,"
    _, tables, _ = read_rules(write(tmp_path, "a.csv", CSV.replace(",,,,seating,", same))).categories
    assert tables.twin_id == "seating"


@pytest.mark.parametrize(
    "endings", [(",is wet", ",is hot"), (",is hot", ",is hot"), ("c0,is hot", "c0,is red")]
)
def test_among_three_twins_each_names_one_in_every_prefix_that_has_one(tmp_path, endings):
    """Scoring counts a category as a twin only if its `twin_id` is among those scored."""
    rows = [
        f"c{k},seen{k},unseen{k},is wet,is hot,is red,is old,{ending}"
        for k, ending in enumerate([",is wet", *endings])
    ]
    categories = read_rules(write(tmp_path, "a.csv", "\n".join([CSV.split()[0], *rows]))).categories
    for prefix in (categories[:2], categories):
        for one in prefix:
            twins = {other.id for other in prefix if other.condition(0) != one.condition(0)}
            assert one.twin_id in twins or not twins


def test_a_published_file_keeps_its_rule_and_split_at_any_seed(tmp_path):
    rules = read_rules(write_published(tmp_path))
    [kites] = rules.categories
    assert "".join(str(1 - kites.queue(case)) for case in range(16)) == "1111000011110000"
    assert kites.train_assignments == (7, 0, 5, 2, 1, 4, 3, 6)
    assert kites.eval_assignments == (15, 8, 9, 10, 11, 12, 13, 14)
    assert kites.phrases(15) == ["is frayed", "has a long tail", "has spots", "has an eyelet"]
    assert kites.phrases(0) == ["is not frayed", "has no long tail", "has no spots", "has no eyelet"]
    assert read_rules(write_published(tmp_path), seed=9) == rules


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth_table": "1000000000000000"}, "one property decides"),
        ({"kinds": {}}, "the fact 'frayed'"),
        ({"train_cases": []}, "0 to 15 once each"),
        ({"train_cases": [-1, 99]}, "0 to 15 once each"),
        ({"train_cases": [0, 1, 2, 3, 4, 5, 6, 8], "test_cases": [7, *range(9, 16)]}, "split 5/3"),
    ],
)
def test_a_published_file_that_cannot_be_used(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"line 1.*{message}"):
        read_rules(write_published(tmp_path, **changes))


@given(st.sampled_from(["toml", "csv", "jsonl"]), st.floats(0, 1), st.integers(0, 9), st.text(max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, kind, place, cut, extra):
    folder = tmp_path_factory.getbasetemp()
    text = {"toml": TOML, "csv": CSV, "jsonl": write_published(folder).read_text()}[kind]
    at = int(place * len(text))
    with contextlib.suppress(InputError):
        rules = read_rules(write(folder, f"damaged.{kind}", text[:at] + extra + text[at + cut :]))
        assert all(len(set(c.properties)) == 4 and len(c.train_assignments) == 8 for c in rules.categories)
