import random
from itertools import product
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.scoring.selectivity import score_selectivity, score_shortcuts

RULES = default_rules().first(25)
DIRECT = make_questions(RULES, ["direct"])
FIGURES = ("accuracy", "selectivity", "selectivity_held_out", "selectivity_directed", "order_gap")


def right(row):
    return row["answer"]


def wrong(row):
    return next(choice for choice in row["choices"] if choice != row["answer"])


def constant(row):
    return min(row["choices"])


def score(answer, rows=DIRECT, **options):
    return score_selectivity([answer(row) for row in rows], rows, **options)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (right, [1, 1, 1, 1, 0]),
        (wrong, [0, 1, 1, -1, 0]),
        (constant, [0.5, 0, 0, 0, 0]),
        (lambda row: right(row) if row["order"] == "ab" else constant(row), [0.75, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_values_that_follow_from_the_definitions(answer, expected):
    assert [score(answer)["direct"][name] for name in FIGURES] == pytest.approx(expected)


@given(st.integers(0, 2**32 - 1), st.randoms(use_true_random=False))
def test_any_answers_match_a_direct_count_in_any_row_order(bits, shuffler):
    rows, category = DIRECT[:32], RULES.categories[0]
    chosen = {
        (row["assignment"], row["order"]): sorted(row["choices"])[bits >> k & 1] for k, row in enumerate(rows)
    }

    def selectivity(cases, orders):
        changes = {True: [], False: []}
        for case, k, order in product(cases, range(4), orders):
            if case ^ 1 << k in cases:
                changes[k == category.deciding].append(chosen[case, order] != chosen[case ^ 1 << k, order])
        return fmean(changes[True]) - fmean(changes[False])

    result = score(lambda row: chosen[row["assignment"], row["order"]], shuffler.sample(rows, 32))["direct"]
    assert result["selectivity"] == pytest.approx(selectivity(range(16), ["ab", "ba"]))
    assert result["selectivity_ab"] == pytest.approx(selectivity(range(16), ["ab"]))
    assert result["selectivity_held_out"] == pytest.approx(
        selectivity(category.eval_assignments, ["ab", "ba"])
    )


def test_intervals_resample_categories():
    result = score(lambda row: right(row) if row["category_index"] % 2 else constant(row))["direct"]
    low, high = result["intervals"]["selectivity"]
    assert result["selectivity"] == pytest.approx(12 / 25)
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 25**0.5, abs=0.05)


def test_perfect_categories_leave_doubt_and_four_give_no_interval():
    eight, four = (score(right, DIRECT[: count * 32]) for count in (8, 4))
    assert eight["direct"]["intervals"]["accuracy"] == pytest.approx([0.05 ** (1 / 8), 1], abs=0.015)
    assert "stored and used" in eight["reading"]
    assert set(four["direct"]["intervals"].values()) == {None}
    assert "Fewer than 5 categories" in four["reading"]


def test_twins_count_only_when_both_are_asked():
    names = {category.id for category in RULES.categories}
    assert score(right)["direct"]["twins"]["categories"] == sum(c.twin_id in names for c in RULES.categories)
    assert score(right, DIRECT[: 8 * 32])["direct"]["twins"] is None


def test_ties_and_missing_answers_are_counted():
    result = score(lambda row: None, allow_unanswered=True, scores=[[-1, -1]] * 3 + [[-1, -2]] * 797)[
        "direct"
    ]
    assert [result[name] for name in ("ties", "unanswered", "accuracy", "selectivity")] == [3, 800, 0, 0]
    half = score(lambda row: "Cedar" if row["answer"] == "Cedar" else None, allow_unanswered=True)
    assert half["direct"]["selectivity"] == 0


@pytest.mark.parametrize(
    ("predictions", "rows", "message"),
    [
        ([], [], "no references"),
        (["Cedar"], DIRECT, "needs 800 entries. It has 1"),
        (["Oak"] * 32, DIRECT[:32], "not one of"),
        ([0] * 32, DIRECT[:32], "not one of"),
        ([None] * 32, DIRECT[:32], "allow_unanswered"),
        (["Cedar"] * 30, DIRECT[:30], "16 assignments"),
        (["Cedar"] * 64, DIRECT[:32] * 2, "twice"),
        (["Cedar"], ["Cedar"], "whole rows"),
    ],
)
def test_bad_input_is_refused(predictions, rows, message):
    with pytest.raises(InputError, match=message):
        score_selectivity(predictions, rows)


@pytest.mark.parametrize(
    ("answers", "reading"),
    [
        ({"direct": right}, "stored and used"),
        ({"direct": lambda row: right(row) if row["category_index"] % 2 else constant(row)}, "partly used"),
        ({"direct": wrong}, "backwards"),
        ({"gold": right}, "not stored"),
        ({"gold": right, "retrieval_rule": right}, "but not used"),
        ({"cloze": right}, "stored (cloze), but gold is at chance"),
        ({}, "Gold is at chance, so a null result"),
    ],
)
def test_the_reading_follows_the_pattern(answers, reading):
    guesser = random.Random(0)
    rows = make_questions(RULES, ["direct", "gold", "cloze", "retrieval_rule"])
    result = score(
        lambda row: answers.get(row["condition"], lambda r: guesser.choice(r["choices"]))(row), rows
    )
    assert reading in result["reading"]


def test_two_rules_of_three_is_not_called_chance():
    result = score(lambda row: right(row) if row["category_index"] % 3 else wrong(row), DIRECT[: 6 * 32])
    assert "Too few categories agree" in result["reading"]


def test_the_look_up_falls_well_short_of_a_rule():
    shortcuts = score_shortcuts(RULES)
    assert 0.5 < shortcuts["nearest_case"]["accuracy"] <= 0.75
    assert (
        shortcuts["ignores_noun"]["twins"]["selectivity_directed"]
        < 0.7
        < shortcuts["ignores_noun"]["selectivity"]
    )
