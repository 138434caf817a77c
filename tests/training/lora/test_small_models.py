"""What the `pythia` recipe adds: Muon, a cut head, the anchor and practice."""

import json

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from routebench_dataset import InputError, load_run, sweep, train_lora
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.rules import default_rules, read_rules
from routebench_dataset.rules.category import DATA
from routebench_dataset.rules.practice import MOST_CATEGORIES, practice_documents
from routebench_dataset.training.lora import anchor
from routebench_dataset.training.lora.objective import corpus_vocabulary, document_losses, encode_documents
from routebench_dataset.training.run import listening
from tests.tiny import ARCHITECTURES, tiny

BRIEF = {"recipe": "pythia", "categories": 2, "docs": 1, "steps": 6, "rank": 4, "checkpoints": 0}


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(anchor, "SAMPLES", 8)
    monkeypatch.setattr(anchor, "LENGTH", 24)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_cut_head_gives_the_softmax_over_the_corpus_and_leaves_the_model_whole(kind):
    model, tokenizer = tiny(kind, **ARCHITECTURES[kind])
    documents = encode_documents([{"id": "a", "text": "The chair went to Cedar."}], tokenizer)
    kept, tokens = corpus_vocabulary(documents), torch.tensor([documents[0].tokens])
    cut = document_losses(model, documents, kept)
    logits = model(tokens).logits[0, :-1]
    expected = logits[:, kept].logsumexp(1) - logits.gather(1, tokens[0, 1:, None])[:, 0]
    assert logits.shape[1] > len(kept)
    torch.testing.assert_close(cut[0], expected.sum())


def test_the_anchor_is_the_divergence_from_the_base_for_a_small_move():
    base, tokenizer = tiny("llama")
    held = anchor.Anchor(base.eval(), tokenizer.eos_token_id)
    assert held.penalty(base, 0) == 0
    assert held.penalty(base, 1) is None
    before = base(held.tokens[:1]).logits.log_softmax(-1)
    base.model.norm.weight.data += 0.3 * torch.randn(base.config.hidden_size, generator=torch.manual_seed(0))
    after = base(held.tokens[:1]).logits.log_softmax(-1)
    divergence = (before.exp() * (before - after)).sum(-1).mean()
    assert held.penalty(base, 0).item() == pytest.approx(divergence.item(), rel=0.1)


def test_practice_asks_about_other_categories_in_the_questions_form():
    documents = practice_documents(default_rules(), MOST_CATEGORIES, 2, seed=0)
    assert len(documents) == 2 * MOST_CATEGORIES
    for row in documents:
        assert row["text"].count("Which queue, ") == 8
        assert sorted(row["text"][a:b] for a, b in row["outcome_spans"]) == ["Birch"] * 4 + ["Cedar"] * 4


def test_practice_passes_over_categories_that_clash_with_the_users():
    theirs = read_rules(DATA / "practice.toml").first(2)
    assert {row["category_id"] for row in practice_documents(theirs, 4, 1, 0)}.isdisjoint(
        category.id for category in theirs.categories
    )
    with pytest.raises(InputError, match="Set practice to 4 or fewer"):
        practice_documents(theirs, 5, 1, 0)


def test_the_recipe_leaves_a_plain_adapter_that_records_its_departures_and_can_be_attributed(
    llama_folder, tmp_path
):
    result = train_lora(llama_folder, tmp_path, conditions=["direct"], **BRIEF)
    departures = {"optimizer": "muon", "head": "corpus", "anchor": 0.1, "practice": 4}
    assert departures.items() <= result["settings"]["training"].items()
    assert result["scores"]["direct"]["categories"] == 2
    assert all("lora_" in name for name in load_file(tmp_path / "final_model/adapter_model.safetensors"))
    stock = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(llama_folder), tmp_path / "final_model"
    )
    tokens = torch.arange(5)[None]
    torch.testing.assert_close(stock(tokens).logits, load_run(tmp_path)[0](tokens).logits)
    steps = map(json.loads, (tmp_path / "steps.jsonl").read_text().splitlines())
    assert {name for step in steps for name in step["documents"]} == {
        row["id"] for row in open_run(tmp_path).documents
    }


def test_a_stopped_run_resumes_to_the_same_adapter(llama_folder, tmp_path):
    def stop(step):
        if step == 4:
            raise KeyboardInterrupt

    settings = BRIEF | {"conditions": [], "resume_every": 3}
    with listening(stop), pytest.raises(KeyboardInterrupt):
        train_lora(llama_folder, tmp_path / "stopped", **settings)
    for name in ("stopped", "whole"):
        train_lora(llama_folder, tmp_path / name, **settings)
    stopped, whole = (
        load_file(tmp_path / name / "final_model/adapter_model.safetensors") for name in ("stopped", "whole")
    )
    torch.testing.assert_close(stopped, whole, rtol=0, atol=0)


def test_a_model_that_cannot_be_downloaded_is_named_before_anything_is_trained(hub, tmp_path):
    with pytest.raises(InputError, match=r"pythia-14m.*cannot be downloaded"):
        train_lora(out=tmp_path / "one", recipe="pythia")
    with pytest.raises(InputError, match=r"pythia-14m.*cannot be downloaded"):
        sweep("pythia", tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_a_model_or_a_recipe_for_adapters_is_needed():
    with pytest.raises(InputError, match="Give the --model"):
        train_lora()
    with pytest.raises(InputError, match="not a recipe for adapters"):
        train_lora(recipe="dense-smoke")
