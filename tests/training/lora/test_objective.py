import json

import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import load_run, train_lora
from routebench_dataset.data.load_rules import load_corpus
from routebench_dataset.files import read_text
from routebench_dataset.training.lora.objective import document_losses, encode_documents, step_loss
from tests.tiny import tiny

ADAM_DECAY = 0.9


def test_the_weight_falls_on_the_queue_names_alone():
    _, tokenizer = tiny("gpt2")
    (document,) = encode_documents([{"id": "a", "text": "Cedars went to Birch."}], tokenizer, queue_weight=8)
    weighted = zip(document.tokens[1:], document.weights, strict=False)
    assert tokenizer.decode([token for token, weight in weighted if weight == 8]) == " Birch"


def test_a_documents_loss_is_the_models_own_whatever_shares_its_pass():
    model, tokenizer = tiny("llama")
    texts = [{"id": "a", "text": "The chair went to Cedar."}, {"id": "b", "text": "Birch."}]
    documents = encode_documents(texts, tokenizer)
    rows = [torch.tensor([document.tokens]) for document in documents]
    expected = [model(row, labels=row).loss * (row.numel() - 1) for row in rows]
    torch.testing.assert_close(document_losses(model, documents), torch.stack(expected))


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
