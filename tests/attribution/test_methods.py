"""The gradient methods against plain autograd, one backward pass for each document and each query."""

import json
import shutil
import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from routebench_dataset import InputError, load_run, train_lora
from routebench_dataset.attribution.gradients import GIB, block_sizes
from routebench_dataset.attribution.methods import METHODS
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.methods.preconditioners import OptimizerScale
from routebench_dataset.attribution.per_example import ExampleGradients
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.models.checkpoint import Location
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.training.lora.objective import EncodedDocument, document_losses, encode_documents
from routebench_dataset.training.lora.settings import LoraSettings
from routebench_dataset.training.lora.trainer import _new_adapter
from tests.log_odds import log_odds
from tests.tiny import ARCHITECTURES, LONG_ROPE, save_tiny, tiny

QUEUE_WEIGHT = 8
TRAINING = {"steps": 3, "checkpoints": 2, "batch_size": 2, "learning_rate": 0.01, "warmup": 0, "rank": 4}
# Without dropout the narrow layers are folded. Llama's head is its own, and Qwen's is tied to the embedding.
CASES = {
    "llama": ("llama", {"dropout": 0}),
    "llama with embeddings": ("llama", {"train_embeddings": True}),
    "qwen3.5 with embeddings": ("qwen3.5", {"train_embeddings": True}),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train(case):
        (kind, settings), folder = CASES[case], tmp_path_factory.mktemp("attributed")
        (folder / "text.txt").write_text("The chair was sent to Cedar.", encoding="utf-8")
        train_lora(
            save_tiny(kind, folder / "base"),
            folder / "run",
            categories=1,
            docs=3,
            conditions=[],
            perplexity_text=folder / "text.txt",
            queue_weight=QUEUE_WEIGHT,
            **TRAINING | settings,
        )
        return open_run(folder / "run")

    return train


def flat_gradient(value, weights):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, weights)]).double().numpy()


def plain_gradients(run, checkpoint=None):
    """Of each query's log-odds, and of minus each document's loss: the way that a step on it would go."""
    model, tokenizer = load_run(str(run.location), checkpoint=checkpoint)
    weights = [w.requires_grad_() for name, w in model.named_parameters() if "default" in name]
    asked = LocalModel(model, tokenizer, name="adapter")
    documents = encode_documents(run.documents, tokenizer, queue_weight=QUEUE_WEIGHT)
    return (
        np.stack([flat_gradient(log_odds(asked, query), weights) for query in run.queries]),
        np.stack([flat_gradient(-document_losses(model, [one])[0], weights) for one in documents]),
    )


def scores(run, method, **options):
    return METHODS[method].score(run, MethodOptions(**options))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("case", CASES)
def test_the_dot_and_the_cosine_are_those_of_plain_autograd(trained, case):
    run = trained(case)
    queries, documents = plain_gradients(run)
    assert_close(scores(run, "grad-dot", batch_tokens=4096), queries @ documents.T)
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(documents, axis=1))
    assert_close(scores(run, "grad-cosine"), queries @ documents.T / norms)


@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_those_that_training_moved_and_a_tied_pair_is_one(trained, case):
    location = str(trained(case).location)
    final, initial = (ExampleGradients(load_run(location, checkpoint=step)[0], 1) for step in (None, 0))
    pairs = zip(final.model.parameters(), initial.model.parameters(), strict=True)
    assert set(final.weights) == {after for after, before in pairs if not after.equal(before)}
    vocabulary = final.model.config.vocab_size
    whole = sum(len(weight) == vocabulary for weight in final.weights)
    assert whole == {"llama": 0, "llama with embeddings": 2, "qwen3.5 with embeddings": 1}[case]


def random_adapter(kind, embeddings=True, **overrides):
    """On every layer that training adapts."""
    base, _ = tiny(kind, **ARCHITECTURES[kind] | overrides)
    model = _new_adapter(base, LoraSettings(rank=4, alpha=4, dropout=0, train_embeddings=embeddings))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    return model.eval()


def assert_plain_gradients(model, *, batched, checked=True):
    rows = [
        EncodedDocument([5, 0, 9, 5, 7] * 3, [1.0, 1, 8, 1, 0] * 3),
        EncodedDocument([3, 4, 8], [1.0, 1, 0]),
    ]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    expected = [flat_gradient(document_losses(model, [row])[0], weights) for row in rows]
    examples, gradients = [(row,) for row in rows], ExampleGradients(model, 100)
    if checked:
        gradients.check(examples)
    parts = gradients.of(examples, print).values()
    assert_close(torch.cat([part.flatten(1) for part in parts], dim=1), np.stack(expected))
    assert gradients.batched == batched


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_examples_gradient_is_autograds_and_only_stacked_experts_need_a_pass_each(kind):
    assert_plain_gradients(random_adapter(kind), batched=kind not in ("mixtral", "qwen3_moe"))


def test_batching_stops_where_padding_changes_the_gradient():
    assert_plain_gradients(random_adapter("llama", **LONG_ROPE), batched=False)


def test_tokens_are_scored_even_where_padding_changes_the_gradient():
    rows = [EncodedDocument([5, 0, 9] * 5, [1.0, 1, 0] * 5), EncodedDocument([3, 4, 8], [1.0, 1, 0])]
    examples, gradients = (
        [(row,) for row in rows],
        ExampleGradients(random_adapter("llama", False, **LONG_ROPE), 100),
    )
    gradients.check(examples)
    assert not gradients.batched
    plain = gradients.of(examples, print)
    flat = torch.cat([part.flatten(1) for part in plain.values()], dim=1)
    assert_close(gradients.token_products(examples, plain, print).sum(dim=2), (flat @ flat.T).numpy())


def test_batching_stops_where_a_layer_reads_the_tokens_in_another_order():
    model = random_adapter("llama")
    mlp = model.model.model.layers[0].mlp
    mlp.register_forward_pre_hook(lambda _, inputs: inputs[0].flip(0))
    mlp.register_forward_hook(lambda _, __, output: output.flip(0))
    assert_plain_gradients(model, batched=False)


def test_batching_stops_as_soon_as_a_layer_reads_only_some_tokens():
    model = random_adapter("llama")
    mlp = model.model.model.layers[0].mlp
    mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    assert_plain_gradients(model, batched=False, checked=False)


def test_tracin_gives_each_checkpoint_the_rates_of_the_steps_since_the_one_before(trained, monkeypatch):
    run = trained("llama")
    monkeypatch.setattr(OptimizerScale, "__call__", lambda self, queries: None)  # it has a test of its own
    lines = run.location.require("steps.jsonl").read_text(encoding="utf-8").splitlines()
    first, second, third = (json.loads(line)["learning_rate"] for line in lines)
    middle, last = (queries @ documents.T for queries, documents in (plain_gradients(run, k) for k in (2, 3)))
    assert_close(scores(run, "tracin"), (first + second) * middle + third * last)


@pytest.mark.parametrize(
    ("file", "message"),
    [("steps.jsonl", "rate of every step"), ("checkpoint-3/adapter_config.json", "checkpoint-3 has no")],
)
def test_tracin_refuses_a_run_that_has_lost_a_part(trained, tmp_path, file, message):
    run = trained("llama")
    shutil.copytree(run.location.root, tmp_path, dirs_exist_ok=True)
    lines = (tmp_path / file).read_text(encoding="utf-8").splitlines()
    (tmp_path / file).unlink()
    if file == "steps.jsonl":
        (tmp_path / file).write_text("\n".join(lines[:-1]), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        scores(replace(run, location=Location(str(tmp_path))), "tracin")


def test_a_small_memory_is_kept_to_and_changes_no_score(trained, monkeypatch, capsys):
    run = trained("llama")
    expected = scores(run, "grad-cosine")
    of, alive, held = ExampleGradients.of, weakref.WeakSet(), []

    def watched(self, examples, done):
        gradients = of(self, examples, done)
        alive.update(gradients.values())
        held.append(sum(part.nbytes for part in alive))
        return gradients

    monkeypatch.setattr(ExampleGradients, "of", watched)
    three = 3 * ExampleGradients(load_run(str(run.location))[0], 1).bytes_each
    assert_close(scores(run, "grad-cosine", memory=three / GIB, batch_tokens=1), expected)
    assert max(held) == three
    assert "the corpus is read 2 times" in capsys.readouterr().err


def test_the_default_memory_has_room_for_the_papers_adapters():
    lora, embedding = 4 * 130_000_000, 4 * 248_320 * 2560  # Qwen3.5-4B at rank 64
    assert block_sizes(MethodOptions().memory, lora) == (14, 2)
    assert block_sizes(MethodOptions().memory, lora + embedding) == (1, 1)
    with pytest.raises(InputError, match=r"take 5\.7\d* GiB\. Raise --memory"):
        block_sizes(4, lora + embedding)
