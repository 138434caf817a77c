"""A number that was measured another way is marked in the result, the tables, compare and the report."""

import json

import pytest

from routebench_dataset import baselines, compare, evaluate_rules, migrate
from routebench_dataset.formats import Format
from routebench_dataset.marks import MEANINGS, marked, marks_in, marks_of
from routebench_dataset.models.base import Model
from routebench_dataset.report.browser.rules import ModelAnswers
from routebench_dataset.rules import default_rules
from routebench_dataset.rules.questions import TEMPLATE
from routebench_dataset.sweeps.tables import cell_rows, legend, summarise_cells
from tests.interpret.planted import planted_study
from tests.report.stored import (
    RELEASED_RUNS,
    asked,
    attributed,
    dense,
    evaluated,
    knows,
    lora,
    routing,
    selectivity,
    table_rows,
)

ASKED = {"categories": 2, "conditions": ["direct", "retrieval_property"]}
WRITTEN = ["sampled", "written-replies", "uncalibrated-retrieval"]


class Sampler(Model):
    def __init__(self):
        self.description = {"name": "api", "backend": "mine", "sampled": True, "snapshot": "api-0613"}

    def generate(self, prompts, max_tokens, instruction):
        return ["Cedar"] * len(prompts)


def scorer(prompt, choices):
    return [-float(len(choice)) for choice in choices]


def writer(prompt):
    return "Cedar"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    models = {"sampler": Sampler(), "scorer": scorer, "writer": writer}
    return folder, {name: evaluate_rules(own, save=folder / name, **ASKED) for name, own in models.items()}


def test_a_result_records_how_it_was_measured(saved):
    sampled, scored = saved[1]["sampler"], saved[1]["scorer"]
    assert [own["retrieval_property"]["calibrated"] for own in (sampled, scored)] == [False, True]
    assert (marks_of(sampled), marks_of(scored)) == (WRITTEN, [])


@pytest.mark.parametrize(
    ("model", "method", "marks"),
    [
        ({}, "first token and whole name", []),
        ({"backend": "anthropic"}, "constrained reply", WRITTEN),
        ({"backend": "server"}, "grammar and top log-probabilities", [*WRITTEN[1:], "constrained-choice"]),
        ({"backend": "server", "chat": True}, "grammar", WRITTEN[1:]),
    ],
)
def test_a_result_of_the_release_has_its_marks(model, method, marks):
    result = json.loads((RELEASED_RUNS / "rules.json").read_text(encoding="utf-8"))
    result["model"] |= model
    result["retrieval_property"]["method"] = method
    upgraded = migrate.upgrade(result, Format.RULES, "rules.json")
    assert set(marks_of(upgraded)) == {*marks, "old-intervals"}


def test_only_attribution_is_marked_for_its_precision():
    assert marks_of({"method": "grad-dot", "dtype": "bfloat16"}) == ["reduced-precision"]
    assert marks_of({"method": "grad-dot", "dtype": "float32"}) == marks_of({"dtype": "bfloat16"}) == []


def test_marks_are_read_back_from_a_label():
    assert marks_in([marked("m [sample 1]", MEANINGS)]) == list(MEANINGS)


def test_the_printed_table_is_marked(cli):
    asked = "--categories", 2, "--condition", "retrieval_property"
    text = cli("eval", "rules", "python:builtins:repr", *asked).out
    assert "2 categories [written-replies, uncalibrated-retrieval]" in text
    assert MEANINGS["uncalibrated-retrieval"] in text


def test_compare_says_which_differences_are_not_like_for_like(saved, cli):
    folder, _ = saved
    result = compare(folder / "sampler", folder / "scorer")
    assert (result["a"]["marks"], result["a"]["snapshots"], result["b"]["marks"]) == (
        WRITTEN,
        ["api-0613"],
        [],
    )
    assert result["unlike"].keys() == result["differences"].keys()
    assert result["unlike"]["direct.accuracy"] == WRITTEN[:2]
    assert result["unlike"]["retrieval_property.accuracy"] == WRITTEN
    assert compare(folder / "sampler", folder / "writer")["unlike"]["direct.accuracy"] == ["sampled"]
    assert compare(folder / "sampler", folder / "sampler")["unlike"] == {}
    text = cli("compare", folder / "sampler", folder / "scorer").out
    assert "direct.accuracy ≠" in text
    assert "Not like for like" in text


def test_the_browser_is_marked(saved):
    answers = ModelAnswers.read(saved[0] / "sampler", "a file", default_rules(), TEMPLATE)
    assert [MEANINGS[mark] in text for mark, text in zip(WRITTEN, answers.cautions, strict=True)] == [
        True
    ] * 3


def test_the_report_is_marked_in_its_downloads_and_its_opening(saved, report):
    built = report(saved[1]["sampler"], saved[1]["scorer"])
    section, label = built.sections["conditions"], f"api (api-0613) [{', '.join(WRITTEN)}]"
    assert [row["Model"] for row in table_rows(section)] == [label, "scorer"]
    ((_, table),) = section.tables
    assert label in table.csv()
    assert all("sampled, so asking again" in text for text in (table.markdown(), table.latex()))
    assert all(label in chart.table().csv() and "Marked sampled" in chart.caption for chart in section.charts)
    assert marks_in([built.openings[0].answer.sentence]) == WRITTEN
    assert sum(note.startswith("0/result.json: Marked") for note in built.notes) == 3


def test_what_the_user_allowed_is_marked_on_episodes_and_studies(report):
    scores, model = routing(0.05), {"weights": "0" * 16}
    study = planted_study(written=True, used=True)
    study = study | {"model": study["model"] | {"allowed": ["clipping"]}}
    built = report(
        evaluated("m", scores, **model), evaluated("m", scores, **model, allowed=["clipping"]), study
    )
    assert {"m", "m [clipping]"} <= {row["Predictor"] for row in table_rows(built.sections["table-01"])}
    assert "[clipping]" in built.sections["table-06"].tables[0][1].title


def test_a_partial_ground_truth_marks_the_baselines_too(report):
    whole = attributed("effects")
    partial = whole | {"ground_truth": whole["ground_truth"] | {"planned": 500}, "dtype": "bfloat16"}
    built = report(partial)
    rows = table_rows(built.sections["attribution"])
    assert {row["Run"] for row in rows} == {"8 categories, 24 documents, keeping 50% [partial-ground-truth]"}
    assert [row["Method"] for row in rows][:2] == ["effects [reduced-precision]", "(BM25)"]
    assert marks_in([built.openings[0].answer.sentence]) == ["partial-ground-truth", "reduced-precision"]


def test_a_marked_seed_is_not_averaged_with_the_others(report):
    runs = [lora(4, 1), lora(2, 2) | {"model": {"allowed": ["unfamiliar-text"]}}]
    labels = [row["Model"] for row in table_rows(report(*runs).sections["selectivity"])]
    assert labels == ["org/base", "org/base [unfamiliar-text]"]
    cells = summarise_cells(runs, runs)
    headings, rows = cell_rows(cells)
    assert [row[headings.index("seeds")] for row in rows] == ["1/1", "1/1 [unfamiliar-text]"]
    assert MEANINGS["unfamiliar-text"] in legend(cells)


def test_every_old_interval_in_a_report_is_marked(report):
    scores = routing(0.05)
    results = [
        baselines("pairwise_tiny", only=["global_mixture"], limit=120, resamples=40),
        routing(0.1),
        *(dense(scores, **change) for change in ({}, {"seed": 1}, {"size": "44m"})),
        asked(knows),
        Format.SELECTIVITY.tag | selectivity(2),
        attributed("m"),
        planted_study(written=True, used=True),
    ]
    built = report(*(result | {"marks": ["old-intervals"]} for result in results))
    shown = [
        (table.title, row)
        for table in built.tables
        for row in table.rows
        if any(getattr(cell, "interval", None) for cell in row)
    ]
    shown += [
        (f"{chart.title} {series.label}", [])
        for section in built.sections.values()
        for chart in section.charts
        for series in chart.series
        if any(y.interval for _, y in series.points)
    ]
    assert len(shown) > 50
    assert [(title, row[:1]) for title, row in shown if "old-intervals" not in f"{title} {row[:1]}"] == []
    assert all("old-intervals" in opening.answer.sentence for opening in built.openings)


def test_old_intervals_do_not_split_seeds(report):
    sections = report(dense(routing(0.05)) | {"format_version": 1}, dense(routing(0.1), 1)).sections
    assert "old-intervals" in table_rows(sections["table-15"])[0]["Model"]
    assert [row["Seeds"].value for row in table_rows(sections["table-15"])] == [2]
