import shutil
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from routebench_dataset import evaluate_rules, train_lora
from routebench_dataset.files import file_sha256, read_toml
from routebench_dataset.models.pocket import HELD_OUT_TEXT, POCKET, WEIGHTS, unfamiliar
from routebench_dataset.rules import Property, RuleSet, default_rules
from routebench_dataset.sweeps.recipes import recipe_path
from routebench_dataset.training.pocket.settings import PocketSettings
from routebench_dataset.training.pocket.text import held_out_text
from routebench_dataset.training.pocket.vocabulary import make_tokenizer


def test_it_is_a_small_stock_model_that_todays_command_makes():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 6e6
    assert AutoModelForCausalLM.from_pretrained(WEIGHTS).config.model_type == "llama"
    assert AutoTokenizer.from_pretrained(WEIGHTS).get_vocab() == make_tokenizer().get_vocab()
    assert (WEIGHTS / HELD_OUT_TEXT).read_text().strip().split("\n\n") == held_out_text()
    assert f"--seed 0 --steps {PocketSettings().steps}\n" in (WEIGHTS / "README.md").read_text()


def test_the_weights_never_change_under_the_adapters_that_name_them():
    assert file_sha256(WEIGHTS / "model.safetensors").startswith("bfc35191395ba5f6"), "Use a new name."


def test_a_pocket_run_of_ones_own_is_a_model_with_the_same_text_and_warnings(tmp_path, capsys):
    shutil.copytree(WEIGHTS, tmp_path / "pocket" / "final_model")
    run = train_lora(tmp_path / "pocket", tmp_path / "run", categories=1, docs=1, steps=1, conditions=())
    assert run["perplexity"]["base"] == pytest.approx(1.78, abs=0.01)
    evaluate_rules(tmp_path / "pocket", categories=1, conditions=["cloze"], queues=("Left", "Right"))
    assert "has never seen 'Left', 'Right'" in capsys.readouterr().err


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
def test_what_it_cannot_read_gets_a_warning(rules, warning):
    (said,) = unfamiliar(rules)
    assert warning in said


def test_the_built_in_words_get_none_under_any_rules():
    assert unfamiliar(default_rules(5)) == []
    assert unfamiliar(RuleSet((replace(SEATING, properties=FOOTWEAR.properties),))) == []
