"""Token scores, EK-FAC and the metagradient, each against a slow and plain computation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from peft.tuners import lora

from routebench_dataset import InputError, attribute, load_run, train_lora
from routebench_dataset.attribution.files import read_scores
from routebench_dataset.attribution.gradients import RunGradients, query_examples
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.methods.preconditioners import OptimizerScale
from routebench_dataset.attribution.methods.replay import Replay
from routebench_dataset.attribution.retrain import Retrainer
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.training.lora.objective import document_losses, encode_documents
from routebench_dataset.training.runtime import LoraRuntime
from tests.attribution.test_methods import assert_close, flat_gradient, scores

TRAINING = {"categories": 1, "docs": 3, "conditions": [], "layout": "all_first", "wording": "fixed"}
TRAINING |= {"steps": 3, "batch_size": 3, "rank": 2, "dropout": 0, "warmup": 0, "learning_rate": 0.003}
TRAINING |= {"weight_decay": 0.5, "max_grad_norm": 0.05, "adam_epsilon": 1e-3}


@pytest.fixture(scope="module")
def run(llama_folder, tmp_path_factory):
    return open_run(train_lora(llama_folder, tmp_path_factory.mktemp("smooth"), **TRAINING)["folder"])


def loaded(run):
    model, tokenizer = load_run(str(run.location))
    weights = [weight.requires_grad_() for name, weight in model.named_parameters() if "lora_" in name]
    queries = [
        flat_gradient(document_losses(model, rows).sum(), weights) for rows in query_examples(run, tokenizer)
    ]
    return model, weights, encode_documents(run.documents, tokenizer), np.array(queries)


def test_the_log_odds_loss_is_each_tokens_against_all_the_others(run):
    model, weights, documents, queries = loaded(run)
    rows = []
    for tokens in (torch.tensor(document.tokens) for document in documents):
        chances = model(tokens[None]).logits[0, :-1].softmax(-1).gather(1, tokens[1:, None])
        rows.append(flat_gradient(-chances.logit().sum(), weights))
    assert_close(scores(run, "grad-dot", loss="log-odds"), queries @ np.array(rows).T)


def test_tokens_add_up_to_their_document_and_the_highest_are_summed_and_kept(run, tmp_path):
    tokens = scores(run, "grad-dot", top_tokens=3)
    assert_close(tokens.sum(axis=2), scores(run, "grad-dot"))
    attribute(str(run.location), "grad-dot", tmp_path / "top.npz", top_tokens=3)
    stored = read_scores(tmp_path / "top.npz")
    assert stored.method == "grad-dot (top tokens 3)"
    assert_close(stored.scores, np.sort(tokens)[..., -3:].sum(axis=2))
    assert_close(stored.token_scores[:, 0], tokens[range(4), stored.scores.argmax(axis=1)])
    assert stored.token_ends[:, -1].tolist() == [len(document["text"]) for document in run.documents]
    with pytest.raises(InputError, match=r"scores of every token take .* Raise --memory"):
        RunGradients(
            replace(run, queries=run.queries * 500), MethodOptions(top_tokens=3, memory=1e-4)
        ).products()


def test_ekfac_is_the_exact_solve_of_its_matrix(run):
    model, weights, documents, queries = loaded(run)
    layers = [m.lora_A["default"] for m in model.modules() if isinstance(m, lora.Linear)]
    layers += [m.lora_B["default"] for m in model.modules() if isinstance(m, lora.Linear)]
    inputs, outputs = ({layer.weight: [] for layer in layers} for _ in range(2))

    def watch(layer, given, output):
        inputs[layer.weight].append(given[0][0].detach().double())
        output.register_hook(lambda gradient: outputs[layer.weight].append(gradient[0].double()))

    for layer in layers:
        layer.register_forward_hook(watch)
    gradients = np.array([flat_gradient(document_losses(model, [one])[0], weights) for one in documents])
    expected, start = 0, 0
    for weight in weights:
        read, returned = torch.cat(inputs[weight]), torch.cat(outputs[weight])
        read = read[returned.any(dim=1)]
        basis = np.kron(*(np.linalg.eigh((side.T @ side).numpy())[1] for side in (returned, read)))
        block, start = slice(start, start + weight.numel()), start + weight.numel()
        values = np.mean((gradients[:, block] @ basis) ** 2, axis=0)
        fisher = basis * (values + 0.1 * values.mean()) @ basis.T
        expected = expected + queries[:, block] @ np.linalg.solve(fisher, gradients[:, block].T)
    np.testing.assert_allclose(scores(run, "ekfac"), expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_optimizers_scale_turns_a_whole_batchs_gradient_into_that_optimizers_step(run, optimizer):
    at = RunGradients(run, MethodOptions())
    scale = OptimizerScale(run.settings.model_copy(update={"optimizer": optimizer, "adam_epsilon": 1e-12}), 3)
    scale.observe(at.in_training, at.documents, steps=1)
    summed = {
        weight: each.sum(0, keepdim=True) for weight, each in at.in_training.of(at.documents, print).items()
    }
    (gradient,) = summed[at.in_training.weights[-1]].clone()
    scale(summed)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    expected = gradient.sign() if optimizer == "adamw" else 0.2 * max(gradient.shape) ** 0.5 * left @ right
    torch.testing.assert_close(summed[at.in_training.weights[-1]][0], expected, atol=0.03, rtol=0.03)


def test_the_metagradient_is_the_finite_difference_of_training_again(run, tmp_path):
    replay = Replay(run, MethodOptions())

    def log_odds(shares):
        weights = replay.states(torch.tensor(shares, dtype=torch.float32))[-1].weights
        return np.array([-replay.losses(weights, rows).sum().item() for rows in replay.queries])

    differences = np.array([(log_odds(1 + step) - log_odds(1 - step)) / 0.02 for step in 0.01 * np.eye(3)]).T
    np.testing.assert_allclose(
        scores(run, "metagradient"), differences, atol=0.02 * np.abs(differences).max()
    )
    retrained = Retrainer(run, LoraRuntime(), tmp_path).log_odds(np.array([True, False, True]), 0)
    np.testing.assert_allclose(log_odds([1, 0, 1]), retrained, atol=1e-4)


def test_the_metagradient_refuses_what_would_not_fit_or_cannot_be_replayed(run):
    with pytest.raises(InputError, match=r"takes about .* GiB\. Raise --memory"):
        scores(run, "metagradient", memory=1e-4)
    with pytest.raises(InputError, match="a run with dropout"):
        scores(replace(run, settings=run.settings.model_copy(update={"dropout": 0.1})), "metagradient")
    with pytest.raises(InputError, match="replay ends"):
        scores(replace(run, settings=run.settings.model_copy(update={"adam_epsilon": 1.0})), "metagradient")
