"""Every card says what the Hub searches by, what it is for, its limits and how to cite it."""

import json
import re
from pathlib import Path

import evaluate
import pytest
import yaml
from huggingface_hub import DatasetCard, ModelCard, SpaceCard

from builders.cards import CARDS, render_cards
from routebench_dataset import __version__, build, metric_path
from routebench_dataset.cards import CATT, PROJECT, ROUTEBENCH, bibtex
from routebench_dataset.metrics import METRICS
from routebench_dataset.models import builtin as pocket
from routebench_dataset.models import dense
from routebench_dataset.release.write import size_category
from routebench_dataset.sweeps.cards import model_card
from tests.report.stored import RELEASED_RUNS


def assert_cites(text, source):
    assert text.rpartition("\n## ")[2].startswith("Citation\n")
    assert text.endswith(f"```bibtex\n{bibtex(source)}\n```\n")


def assert_complete(text, source):
    assert re.search(r"(?im)^## .*limits$", text)
    assert_cites(text, source)


def stored_run(kind):
    return json.loads((RELEASED_RUNS / kind / "result.json").read_text(encoding="utf-8"))


def test_the_committed_cards_are_fresh_and_complete():
    committed = {path.stem: path.read_text(encoding="utf-8") for path in CARDS.glob("*.md")}
    assert committed == render_cards(), "Run `make cards`."
    for name, text in committed.items():
        assert "## What it is for" in text
        assert_complete(text, ROUTEBENCH if name == "routebench" else CATT)


def test_a_datasets_size_counts_every_config_in_its_folder(tmp_path):
    sizes = []
    for config in ("c20_d30", "c10_d40"):
        build("corpora", tmp_path, configs=[config])
        header = DatasetCard.load(tmp_path / "cedar-birch" / "README.md").data
        sizes += header.size_categories
    assert sizes == ["n<1K", "1K<n<10K"]
    assert header.task_categories == ["text-generation", "multiple-choice"]


def test_sizes_are_named_as_on_the_hub():
    sizes = {0: "n<1K", 999: "n<1K", 1000: "1K<n<10K", 999_999: "100K<n<1M", 2 * 10**9: "1B<n<10B"}
    assert {rows: size_category(rows) for rows in sizes} == sizes


@pytest.mark.parametrize(
    ("cell", "datasets"),
    [
        ({}, ["cedar-birch"]),
        ({"rule_set": "crossed"}, ["cedar-birch-crossed"]),
        ({"corpus": "org/texts:news:train"}, ["org/texts"]),
        ({"corpus": "mine.jsonl"}, None),
    ],
)
def test_an_adapters_card_names_its_base_and_its_data(cell, datasets):
    run = stored_run("lora")
    run["cell"] |= cell
    run["settings"]["model"] = "org/base"
    text = model_card("org/runs", [run], [run])
    header = ModelCard(text).data
    assert (header.base_model, header.base_model_relation) == (["org/base"], "adapter")
    assert (header.datasets, header.pipeline_tag) == (datasets, "text-generation")
    assert ("Cedar/Birch documents" in text) == ("corpus" not in cell)
    assert_complete(text, CATT)


def test_a_model_that_reads_numbers_is_not_offered_as_a_language_model():
    run = stored_run("dense")
    run["settings"]["encoding"] = "rows"
    shipped = Path(dense.__file__).with_name("tiny") / "README.md"
    for text in (model_card("org/runs", [run], [run]), shipped.read_text(encoding="utf-8")):
        header = ModelCard(text).data
        assert (header.pipeline_tag, header.library_name) == ("tabular-regression", None)
        assert header.datasets == ["routebench"]
        assert_complete(text, ROUTEBENCH)


def test_the_pocket_models_card_says_how_to_cite_it():
    assert_cites((pocket.WEIGHTS / "README.md").read_text(encoding="utf-8"), CATT)


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_and_its_card_cite_its_source(name):
    path, source = Path(metric_path(name), "README.md"), ROUTEBENCH if name == "routing" else CATT
    assert len(SpaceCard.load(path).data.short_description) <= 60  # the Hub refuses a longer one
    assert_complete(path.read_text(encoding="utf-8"), source)
    assert evaluate.load(metric_path(name)).citation == bibtex(source)


def test_the_citation_file_agrees_with_the_cards():
    cited = yaml.safe_load((CARDS.parent / "CITATION.cff").read_text(encoding="utf-8"))
    assert cited["version"] == __version__
    for work, entry in zip([cited, *cited["references"]], (PROJECT, ROUTEBENCH, CATT), strict=True):
        names = [one.get("name") or f"{one['family-names']}, {one['given-names']}" for one in work["authors"]]
        plain = re.sub("[{}]", "", entry)
        assert f"title = {work['title']}," in plain
        assert f"author = {' and '.join(names)}" in plain
