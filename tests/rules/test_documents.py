import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.rules import default_rules, frame_bank, make_documents

RULES = default_rules().first(6)
BANK = frame_bank(RULES)
RECORD = re.compile(r"The .+? ((?:is|has) .+), (.+), (.+) and (.+)\. It was sent to (\w+)\.")


@pytest.mark.parametrize(
    ("layout", "records", "before"),
    [("log8", 8, 8), ("all_first", 4, 4), ("two_sided", 4, 1), ("rule_first", 4, 0)],
)
def test_records_obey_the_rule_and_spans_mark_those_before_it(layout, records, before):
    for row in make_documents(RULES, 4, BANK, layout):
        category, text = RULES.categories[row["category_index"]], row["text"]
        matches = list(RECORD.finditer(text))
        cases = set()
        for match in matches:
            case = sum(
                1 << k for k, item in enumerate(category.properties) if item.positive in match.groups()
            )
            assert (match[5] == "Cedar") == (bool(case >> category.deciding & 1) == category.cedar_when)
            cases.add(case)
        assert len(cases) == len(matches) == records
        assert cases <= set(category.train_assignments)
        assert sum(match[5] == "Cedar" for match in matches) == records // 2
        assert row["outcome_spans"] == [list(m.span(5)) for m in matches if m.end() < text.index("Rule:")]
        assert len(row["outcome_spans"]) == before


def test_matched_layouts_differ_only_in_the_order_of_their_lines():
    corpora = [make_documents(RULES, 5, BANK, name) for name in ("all_first", "two_sided", "rule_first")]
    for rows in zip(*corpora, strict=True):
        assert len({row["text"] for row in rows}) == 3
        assert len({tuple(sorted(row["text"].split("\n"))) for row in rows}) == 1


@settings(max_examples=15)
@given(st.integers(1, 6), st.integers(1, 8), st.integers(0, 2**32))
def test_a_smaller_corpus_is_a_filter_of_a_larger(categories, docs, seed):
    large = make_documents(RULES, 8, BANK, seed=seed)
    kept = [row for row in large if row["category_index"] < categories and row["doc_index"] < docs]
    assert make_documents(RULES.first(categories), docs, BANK, seed=seed) == kept


def test_what_varies_between_documents():
    rows = make_documents(RULES.first(1), 31, BANK)
    assert [row["paraphrase_id"] for row in rows] == [f"seating-p{n % 30:02d}" for n in range(31)]
    assert {row["noun"] for row in rows} == set(RULES.categories[0].train_nouns)
    first_records = [RECORD.search(row["text"]) for row in rows]
    assert {match[1].split()[-1] for match in first_records} == {"painted", "legs", "wobbly", "wheels"}
    assert {match[5] for match in first_records} == {"Cedar", "Birch"}


def test_fixed_wording_states_the_rule_one_way():
    rows = make_documents(RULES.first(1), 6, None)
    assert len({row["text"].split("Rule:")[1].replace(row["noun"], "") for row in rows}) == 1
    assert {row["paraphrase_id"] for row in rows} == {None}


@pytest.mark.parametrize(("docs", "layout"), [(0, "log8"), (1001, "log8"), (1, "log9")])
def test_bad_arguments(docs, layout):
    with pytest.raises(InputError):
        make_documents(RULES, docs, BANK, layout)


def test_a_numpy_seed_gives_the_documents_of_the_same_number():
    rules, seed = default_rules().first(2), np.int64(3)
    expected = make_documents(rules, 2, frame_bank(rules, 3), seed=3)
    assert make_documents(rules, 2, frame_bank(rules, seed), seed=seed) == expected
