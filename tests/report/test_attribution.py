"""The attribution table, and that its sentences follow the truth that was planted."""

from copy import deepcopy

import pytest

from routebench_dataset.report.attribution import BEATS, CAUSE
from tests.report.stored import attributed


@pytest.fixture
def section(report):
    return lambda *results: report(*results).sections["attribution"]


def test_one_table_has_every_method_and_keeps_ground_truths_apart(section):
    good, fewer = attributed("good"), attributed("good", subsets=20)
    ((_, table),) = section(good, attributed("poor", "noise"), fewer, good).tables
    rows = {
        (row[0].rpartition(", ")[2], row[1]): dict(zip(table.columns, row, strict=True)) for row in table.rows
    }
    baselines = ["(BM25)", "(Untrained embeddings)", "(Random)", "(Own documents)"]
    assert [row[1] for row in table.rows] == ["good", *baselines, "good", "poor", *baselines]
    for run, result in (("subsets 30", good), ("subsets 20", fewer)):
        shown = [rows[run, "good"][column].value for column in ("Recall@N", "LDS", "Ceiling")]
        assert shown == [result["recall"], result["lds"], result["ceiling"]]
        own = rows[run, "(Own documents)"]["LDS"]
        assert own.interval == result["intervals"]["baselines"]["own_documents"]["lds"]


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        (["effects", "noise", "own"], "Similarity is beaten by effects and own. The best is own at 1.00"),
        (["noise", "backwards"], "No method clearly beats similarity. The best is noise"),
        (["backwards"], "No method clearly beats similarity"),  # eight categories cannot tell 0 from 1/8
    ],
)
def test_a_method_beats_word_overlap_only_by_its_whole_interval(section, methods, words):
    (paragraph,) = section(*(attributed(name, name) for name in methods)).findings[BEATS]
    assert f"In Recall@N, word overlap gets 0.12, and random scores get 0.12. {words}" in paragraph


@pytest.mark.parametrize(
    ("embedding", "words"),
    [(1, "the untrained embeddings get 1.00"), (None, "untrained embeddings were not scored")],
)
def test_beating_word_overlap_is_not_enough(report, embedding, words):
    made = report(attributed("own", "own", embedding))
    paragraph = made.sections["attribution"].findings[BEATS][0].partition("In LDS")[0]
    assert words in paragraph
    assert "Similarity is beaten" not in paragraph
    assert "Yes." not in [opening.answer.headline for opening in made.openings]


@pytest.mark.parametrize(
    ("interval", "words"), [([-0.2, -0.05], "Every method does worse"), (None, "too little data")]
)
def test_trailing_word_overlap_needs_an_interval_below_0(section, interval, words):
    result = deepcopy(attributed("backwards", "backwards"))
    result["intervals"]["lead_over"]["bm25"]["recall"] = interval
    assert words in section(result).findings[BEATS][0].partition("LDS")[0]


@pytest.mark.parametrize(
    ("truth", "sentences"),
    [
        ({}, ["Keeping them helps", "is left to differences", "predicted better by m"]),
        ({"cause": "own", "noise": 1.5}, ["Keeping them helps", "no clear evidence", "No method clearly"]),
        ({"cause": "own", "noise": 0.2, "subsets": 100}, ["Ties in the count", "no clear evidence"]),
        ({"subsets": 9}, ["too little data"]),
        ({"cause": "noise"}, ["no clear effect", "is left to differences"]),
        ({"cause": "backwards"}, ["does harm"]),
        ({"noise": 1000}, ["no clear effect", "do not clearly agree"]),
        ({"shuffles": 1}, ["no ceiling"]),
    ],
)
def test_what_is_said_of_the_own_documents_follows_the_true_cause(section, truth, sentences):
    (paragraph,) = section(attributed("m", **truth)).findings[CAUSE]
    assert [words for words in sentences if words not in paragraph] == []


def test_the_opening_credits_a_method_only_with_the_comparisons_that_it_won(report):
    first = attributed("steady", "own"), attributed("lucky", "own")
    made = report(*first, attributed("steady", "own", subsets=20), attributed("lucky", "noise", subsets=20))
    assert (
        "documents, similarity is beaten in 2 of 2 comparisons by “steady”."
        in made.openings[0].answer.sentence
    )
