import json

import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import load_run, train_lora
from routebench_dataset.files import read_text
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.training.lora.layers import padding_matters
from routebench_dataset.training.lora.objective import document_losses, encode_documents, step_loss
from tests.tiny import ARCHITECTURES, LONG_ROPE, tiny
from tests.training.lora.test_train import train

ADAM_DECAY = 0.9


def test_the_weight_falls_on_the_queue_names_alone():
    _, tokenizer = tiny("gpt2")
    (document,) = encode_documents([{"id": "a", "text": "Cedars went to Birch."}], tokenizer, queue_weight=8)
    weighted = zip(document.tokens[1:], document.weights, strict=False)
    assert tokenizer.decode([token for token, weight in weighted if weight == 8]) == " Birch"


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_documents_loss_and_gradient_are_the_models_whatever_shares_its_pass(kind):
    model, tokenizer = tiny(kind, **ARCHITECTURES[kind])
    texts = [{"id": "a", "text": "The chair went to Cedar."}, {"id": "b", "text": "Birch."}]
    documents = encode_documents(texts, tokenizer)
    rows = [torch.tensor([document.tokens]) for document in documents]
    expected = [model(row, labels=row).loss * (row.numel() - 1) for row in rows]
    losses = document_losses(model, documents)
    torch.testing.assert_close(losses, torch.stack(expected))
    ours, plain = (
        torch.autograd.grad(sum(parts), model.get_input_embeddings().weight)[0]
        for parts in (losses, expected)
    )
    assert (ours - plain).norm() < 1e-4 * plain.norm()
    assert not padding_matters(model, documents, torch.float32)


def test_documents_that_padding_would_change_are_trained_on_one_by_one(tmp_path):
    model, tokenizer = tiny("llama", **LONG_ROPE)
    texts = [
        {"id": "a", "text": "The painted chair and the wobbly stool both went to Cedar."},
        {"id": "b", "text": "Birch."},
    ]
    documents = encode_documents(texts, tokenizer)
    alone = sum(step_loss(model, [document], documents) for document in documents).item()
    assert step_loss(model, documents).item() != pytest.approx(alone, rel=1e-4)
    (step,) = train((model, tokenizer), tmp_path, documents=texts, steps=1, dropout=0)
    assert step["loss"] == pytest.approx(alone, rel=1e-5)


def test_a_logged_steps_loss_and_gradient_are_reproduced_from_the_checkpoint_before_it(
    llama_folder, tmp_path
):
    settings = {"steps": 2, "checkpoints": 2, "batch_size": 4, "accumulation": 2, "rank": 4, "dropout": 0}
    settings |= {"queue_weight": 8, "warmup": 0, "max_grad_norm": 1e9, "keep_optimizer": True}
    train_lora(llama_folder, tmp_path, categories=2, docs=3, conditions=[], **settings)
    logged = json.loads(read_text(tmp_path / "steps.jsonl").splitlines()[1])

    model, tokenizer = load_run(tmp_path, checkpoint=1)
    trained = {name: one.requires_grad_() for name, one in model.named_parameters() if "lora_" in name}
    corpus = {row["id"]: row for row in load_corpus(categories=2, docs=3).rows}
    documents = encode_documents([corpus[name] for name in logged["documents"]], tokenizer, queue_weight=8)
    loss = step_loss(model, documents)
    loss.backward()
    assert loss.item() == pytest.approx(logged["loss"], rel=1e-6)

    # Adam's first moment is a running mean of the gradients, so two of them give the one between.
    before, after = (load_file(tmp_path / f"checkpoint-{step}" / "optimizer.safetensors") for step in (1, 2))
    for name, parameter in trained.items():
        gradient = (after[f"{name}.exp_avg"] - ADAM_DECAY * before[f"{name}.exp_avg"]) / (1 - ADAM_DECAY)
        assert gradient.abs().max() > 0
        assert (parameter.grad - gradient).norm() < 1e-4 * gradient.norm()
