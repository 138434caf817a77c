import shutil
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from routebench_dataset import InputError, evaluate_episodes, evaluate_rules, train_lora
from routebench_dataset.files import file_sha256, read_toml
from routebench_dataset.models.builtin import HELD_OUT_TEXT, POCKET, WEIGHTS, check_readable, unfamiliar
from routebench_dataset.rules import LAYOUTS, Property, RuleSet, default_rules, frame_bank, make_documents
from routebench_dataset.training.pocket.run import PocketSettings
from routebench_dataset.training.pocket.text import held_out_text
from routebench_dataset.training.pocket.vocabulary import make_tokenizer
from routebench_dataset.training.run import recipe_path


def test_it_is_a_small_stock_model_that_todays_command_makes():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 6e6
    assert AutoModelForCausalLM.from_pretrained(WEIGHTS).config.model_type == "llama"
    assert AutoTokenizer.from_pretrained(WEIGHTS).get_vocab() == make_tokenizer().get_vocab()
    assert (WEIGHTS / HELD_OUT_TEXT).read_text().strip().split("\n\n") == held_out_text()
    assert f"--seed 0 --steps {PocketSettings().steps}\n" in (WEIGHTS / "README.md").read_text()


def test_the_weights_never_change_under_the_adapters_that_name_them():
    assert file_sha256(WEIGHTS / "model.safetensors").startswith("bfc35191395ba5f6"), "Use a new name."


def test_a_pocket_run_of_ones_own_is_a_model_with_the_same_text_and_limits(tmp_path):
    shutil.copytree(WEIGHTS, tmp_path / "pocket" / "final_model")
    run = train_lora(tmp_path / "pocket", tmp_path / "run", categories=1, docs=1, steps=1, conditions=())
    assert run["perplexity"]["base"] == pytest.approx(1.78, abs=0.01)
    with pytest.raises(InputError, match="has never seen 'Left', 'Right'"):
        evaluate_rules(tmp_path / "pocket", categories=1, conditions=["cloze"], queues=("Left", "Right"))


def test_another_template_is_asked_only_if_allowed():
    options = {"categories": 1, "conditions": ["direct"], "question_template": "catt"}
    with pytest.raises(InputError, match="--allow unfamiliar-text"):
        evaluate_rules(AutoModelForCausalLM.from_pretrained(WEIGHTS), **options)
    assert evaluate_rules(POCKET, allow=["unfamiliar-text"], **options)["model"]["allowed"] == [
        "unfamiliar-text"
    ]


def test_it_is_asked_episodes_only_if_allowed():
    options = {"config": "pairwise_tiny", "limit": 2}
    with pytest.raises(InputError, match="--allow unfamiliar-text"):
        evaluate_episodes(POCKET, **options)
    allowed = evaluate_episodes(POCKET, allow=["unfamiliar-text"], **options)
    assert allowed["model"]["allowed"] == ["unfamiliar-text"]


def test_it_is_trained_on_other_words_only_if_allowed(tmp_path):
    (tmp_path / "corpus.txt").write_text("The sofa is haunted.")
    options = {"corpus": tmp_path / "corpus.txt", "steps": 1, "batch_size": 1, "rank": 2}
    with pytest.raises(InputError, match="never seen 'haunted'"):
        train_lora(POCKET, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
    run = train_lora(POCKET, tmp_path / "run", allow=["unfamiliar-text"], **options)
    assert run["model"]["allowed"] == ["unfamiliar-text"]
    with pytest.raises(InputError, match="conditions have no effect"):
        train_lora(POCKET, tmp_path / "other", conditions=["direct"], **options)


@pytest.mark.parametrize("rule_set", ["default", "crossed"])
def test_it_reads_every_built_in_document(rule_set):
    rules, tokenizer = default_rules(7, rule_set=rule_set), AutoTokenizer.from_pretrained(WEIGHTS)
    banks = frame_bank(rules, 7), None
    texts = [
        row["text"] for layout in LAYOUTS for bank in banks for row in make_documents(rules, 2, bank, layout)
    ]
    check_readable(tokenizer, rules, texts, ["unfamiliar-text"], marks := {})
    assert marks == {}


def test_untaught_it_holds_no_rule_and_applies_a_stated_one():
    scores = evaluate_rules(POCKET, categories=25, seed=11, conditions=["direct", "cloze", "gold"])
    assert abs(scores["direct"]["selectivity"]) <= 0.05
    assert abs(scores["cloze"]["selectivity"]) <= 0.05
    assert scores["gold"]["selectivity"] >= 0.8


def test_an_adapter_teaches_it_rules_that_a_look_up_cannot_reach(tmp_path):
    settings = read_toml(recipe_path("pocket"))["training"] | {"steps": 100, "checkpoints": 0}
    conditions = ["direct", "retrieval_rule"]
    run = train_lora(
        POCKET, tmp_path, categories=25, docs=20, data_seed=11, conditions=conditions, **settings
    )
    assert run["scores"]["direct"]["selectivity"] >= 0.8
    assert run["scores"]["direct"]["twins"]["selectivity"] >= 0.7
    assert run["scores"]["retrieval_rule"]["accuracy"] > 0.5
    assert run["settings"]["scoring"]["perplexity_text"] == HELD_OUT_TEXT


SEATING, FOOTWEAR = default_rules().categories[:2]


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        (RuleSet((replace(SEATING, eval_nouns=("hammock seat",)),)), "never seen 'hammock seat'."),
        (RuleSet((SEATING,), ("Left", "Birch")), "never seen 'Left'."),
        (
            RuleSet((replace(SEATING, properties=(Property.parse("is haunted"), *SEATING.properties[1:])),)),
            "never seen 'is haunted', 'is not haunted'.",
        ),
        (RuleSet((replace(SEATING, eval_nouns=FOOTWEAR.eval_nouns),)), "other kin"),
        (
            RuleSet((replace(SEATING, properties=SEATING.properties[:2] + FOOTWEAR.properties[:2]),)),
            "other kin",
        ),
    ],
)
def test_what_it_cannot_read_is_named(rules, warning):
    (said,) = unfamiliar(rules)
    assert warning in said


def test_the_built_in_words_get_none_under_any_rules():
    assert unfamiliar(default_rules(5)) == []
    assert unfamiliar(RuleSet((replace(SEATING, properties=FOOTWEAR.properties),))) == []
