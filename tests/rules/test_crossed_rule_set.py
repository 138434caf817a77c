"""The crossed rule set, through every command that takes rules."""

import shutil
from pathlib import Path

import pytest
from datasets import load_dataset

from routebench_dataset import InputError, build, evaluate_rules, push, train_lora, verify, write_browser
from routebench_dataset.files import json_sha256
from routebench_dataset.release import load_split, read_manifest
from routebench_dataset.rules import default_rules, make_queries
from routebench_dataset.rules.load import load_corpus, load_rules
from routebench_dataset.rules.verify import verify_corpora
from routebench_dataset.sweeps.recipes import read_recipe
from tests.rules.test_verify_corpora import failed, plant, swap

NAME = "cedar-birch-crossed"
RULES = default_rules(3, rule_set="crossed")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Both rule sets, side by side."""
    out = tmp_path_factory.mktemp("crossed")
    build("paraphrases", out, rule_set="crossed", seed=3, categories=8)
    configs = ["c8_d2", "questions_c4", "queries"]
    build("corpora", out, rule_set="crossed", seed=3, configs=configs, paraphrases=out)
    build("corpora", out, configs=["c8_d2"])
    return out


def test_the_rows_change_only_with_the_data_version():
    """If this fails on purpose, raise the version in rules/configs.py, and update the hash."""
    corpus = load_corpus(categories=100, docs=2, rule_set="crossed")
    rows = [corpus.rules.to_json(), corpus.rows, make_queries(corpus.rules), make_queries(default_rules())]
    assert json_sha256(rows)[:16] == "3d68216187dc7e94"


def test_verify_measures_both_new_guarantees(built):
    result = verify(built)
    checks = {check["name"]: check["detail"] for check in result["parts"][NAME]["checks"]}
    assert result["passed"]
    assert "direction" in {check["name"] for check in result["parts"][f"{NAME}-paraphrases"]["checks"]}
    assert "accuracy 0.5" in checks["noun_needed"]
    assert "c8_d2 is 0.2" in checks["word_overlap"]


@pytest.mark.parametrize("config", ["questions_c4", "queries"])
@pytest.mark.parametrize(
    "change",
    [
        lambda row, rows: {"answer": swap(row["answer"])},
        lambda row, rows: {"prompt": row["prompt"].replace("Which", "Say which")},
        lambda row, rows: {"held_out": not row["held_out"]},
    ],
)
def test_a_question_that_gives_its_category_away_is_found(built, tmp_path, config, change):
    folder = shutil.copytree(built / NAME, tmp_path / NAME)
    plant(folder, config, 0, change)
    assert "noun_needed" in failed(folder)


def test_documents_that_word_overlap_finds_are_found(built, tmp_path):
    folder = shutil.copytree(built / NAME, tmp_path / NAME)
    for category in RULES.categories[:8]:
        plant(
            folder,
            "c8_d2",
            category.index,
            lambda row, _, noun=category.eval_nouns[0]: {"text": f"{row['text']} {noun}"},
        )
    assert "word_overlap" in failed(folder)


def test_the_checks_need_rows_to_look_at(tmp_path):
    build("corpora", tmp_path, rule_set="crossed", configs=["c4_d1"])
    names = {
        check["name"] for check in verify_corpora(tmp_path / NAME, read_manifest(tmp_path / NAME))["checks"]
    }
    assert "groups_crossed" in names
    assert not names & {"noun_needed", "word_overlap", "queries"}


def test_a_query_lists_its_categorys_documents(built, tmp_path):
    queries = load_dataset(str(built / NAME), "queries", split="test", cache_dir=str(tmp_path)).to_list()
    documents = load_split(built, NAME, "c8_d2", "train").to_list()
    for query in queries[:32]:
        ids = [row["id"] for row in documents if row["category_id"] == query["category_id"]]
        assert query["document_ids"][:2] == ids
    assert [query["id"] for query in queries] == [query["id"] for query in make_queries(RULES)]


def test_a_folder_serves_the_rule_set_that_is_named_or_its_only_one(built):
    made = load_corpus(categories=8, docs=2, seed=3, rule_set="crossed")
    assert load_corpus(built, categories=8, docs=2, rule_set="crossed") == made
    assert load_corpus(built / NAME, categories=8, docs=2) == made
    assert load_rules(built) == default_rules().first(8)
    with pytest.raises(InputError, match="holds the crossed rule set, not the default"):
        load_rules(built / NAME, rule_set="default")
    with pytest.raises(InputError, match="--config c8_d3 --rule-set crossed"):
        load_corpus(built / NAME, categories=8, docs=3)


def test_it_is_pushed_and_read_back(built, hub):
    push(built / NAME, f"org/{NAME}")
    assert load_rules("org", rule_set="crossed") == load_rules(f"org/{NAME}") == RULES


def test_a_count_that_cuts_a_group_is_refused_before_any_work(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'model = "builtin:pocket"\nrule_set = "crossed"\ncategories = 8\ndocs = 1\nseeds = 1\n'
        "[scoring]\ncategories = 6"
    )
    for call in (
        lambda: build("corpora", tmp_path, rule_set="crossed", configs=["questions_c6"]),
        lambda: train_lora("builtin:pocket", tmp_path / "run", rule_set="crossed", categories=6),
        lambda: evaluate_rules(lambda _: "Cedar", rule_set="crossed", categories=4, untrained=2),
        lambda: read_recipe(recipe).runs(),
    ):
        with pytest.raises(InputError, match="Choose 4 or 8"):
            call()
    assert list(tmp_path.iterdir()) == [recipe]


def test_a_run_records_what_rebuilds_its_documents_and_is_asked_its_own_rules(built, tmp_path):
    options = {"categories": 4, "docs": 1, "steps": 2, "conditions": ["cloze"]}
    result = train_lora("builtin:pocket", tmp_path, data=built, rule_set="crossed", **options)
    rows = load_corpus(
        categories=4, docs=1, seed=result["data_seed"], rule_set=result["cell"]["rule_set"]
    ).rows
    assert result["settings"]["corpus_sha256"] == json_sha256([[row["id"], row["text"]] for row in rows])
    for named in ({}, {"seed": 3}, {"data": built, "context": "own", "context_docs": 1}):
        asked = evaluate_rules(tmp_path, conditions=["retrieval_rule"], **named)["settings"]
        assert (asked["rule_set"], asked["rules"]) == ("crossed", RULES.first(4).fingerprint()[:16])
    with pytest.raises(InputError, match="other rules"):
        evaluate_rules(tmp_path, rule_set="default", seed=3)


def test_the_recipe_plans_crossed_runs():
    cells = [run.cell for run in read_recipe("pocket-crossed").runs()]
    assert {(cell["rule_set"], cell["categories"]) for cell in cells} == {
        ("crossed", c) for c in (24, 48, 100)
    }


def test_the_browser_shows_it(built, tmp_path):
    page = Path(write_browser(tmp_path, built, rule_set="crossed")["page"]).read_text(encoding="utf-8")
    assert "This is the crossed rule set" in page
    assert "Depot log for the ladder." in page
