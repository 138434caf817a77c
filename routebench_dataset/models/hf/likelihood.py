"""The log-probabilities of answers, from one forward pass: over a batch, or plainly over a single pair."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from routebench_dataset.models.hf.packing import Tree
from routebench_dataset.models.hf.prefix import Prefix
from routebench_dataset.models.hf.prompting import Ids

Scores = tuple[Sequence[int], torch.Tensor]
"""Log-probabilities that keep their gradients, each with the index of the pair that it counts towards."""


def score_plainly(model: Any, prompt: Ids, answer: Ids) -> torch.Tensor:
    """Each answer token's log-probability, with no batch, padding, tree or cache."""
    labels = torch.tensor([answer], device=model.device)
    if model.config.is_encoder_decoder:
        ids = torch.tensor([prompt], device=model.device)
        logits = model(input_ids=ids, labels=labels, use_cache=False).logits[0]
    else:
        logits = last_logits(model, prompt + answer[:-1], len(answer))
    log_probs: torch.Tensor = logits.float().log_softmax(-1)
    return log_probs.gather(1, labels.T)[:, 0]


def last_logits(model: Any, ids: Ids, count: int) -> torch.Tensor:
    """Those after each of the last `count` tokens of one text. All of them could take gigabytes."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    kept = {"logits_to_keep": count} if "logits_to_keep" in inspect.signature(base.forward).parameters else {}
    output = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False, **kept)
    logits: torch.Tensor = output.logits[0, -count:]
    return logits


def score_trees(model: Any, trees: Sequence[Tree], branching: bool, prefix: Prefix) -> Scores:
    """The log-probability of each answer token. Every tree goes on from `prefix`."""
    device, start = model.device, len(prefix.ids)
    # Padding goes on the right, where no causal model can see it, and so needs no mask.
    inputs: dict[str, Any] = {"input_ids": padded([tree.tokens for tree in trees], 0, device)}
    inputs |= {"use_cache": False} | prefix.inputs(len(trees))
    if branching:
        slots = torch.arange(inputs["input_ids"].shape[1], device=device)
        last = padded([tree.last_descendants for tree in trees], 0, device).maximum(slots)
        hidden = (slots > slots[:, None]) | (slots[:, None] > last[:, None, None, :])
        mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill(hidden, torch.finfo(model.dtype).min)
        inputs["attention_mask"] = torch.nn.functional.pad(mask, (start, 0))
        inputs["position_ids"] = start + padded([tree.depths for tree in trees], 0, device)

    reads = [(pair, (row, slot), token) for row, tree in enumerate(trees) for pair, slot, token in tree.reads]
    places = {place: k for k, place in enumerate(dict.fromkeys(place for _, place, _ in reads))}
    log_probs = _logits_at(model, inputs, list(places)).float().log_softmax(-1)
    values = log_probs[[places[place] for _, place, _ in reads], [token for _, _, token in reads]]
    return [pair for pair, _, _ in reads], values


def score_encoded(model: Any, groups: Sequence[tuple[Ids, list[tuple[int, Ids]]]]) -> Scores:
    """That of each answer, in an encoder-decoder model. Each prompt is encoded once for all its answers."""
    device = model.device
    mask = padded([[1] * len(prompt) for prompt, _ in groups], 0, device)
    input_ids = padded([prompt for prompt, _ in groups], 0, device)
    encoded = model.get_encoder()(input_ids=input_ids, attention_mask=mask).last_hidden_state
    rows = [row for row, (_, answers) in enumerate(groups) for _ in answers]
    pairs, answers = zip(*(answer for _, answers in groups for answer in answers), strict=True)
    labels = padded(answers, -100, device)
    output = model(
        encoder_outputs=(encoded[rows],), attention_mask=mask[rows], labels=labels, use_cache=False
    )
    losses = torch.nn.functional.cross_entropy(
        output.logits.float().transpose(1, 2), labels, reduction="none"
    )
    return pairs, -losses.sum(1)


def padded(rows: Sequence[Sequence[float]], value: float, device: Any = None) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value).to(device)


def _logits_at(model: Any, inputs: dict[str, Any], places: list[tuple[int, int]]) -> torch.Tensor:
    """The head is the largest matrix in a small model, so it gets only the states that are read."""
    rows, slots = map(list, zip(*places, strict=True))
    narrowed = False

    def narrow(head: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
        nonlocal narrowed
        narrowed = True
        return (args[0][rows, slots].unsqueeze(0),)

    with model.get_output_embeddings().register_forward_pre_hook(narrow):
        logits: torch.Tensor = model(**inputs).logits
    return logits[0] if narrowed else logits[rows, slots]
