"""The training loss of a LoRA run. Training calls these functions, so attribution can have the same one."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.forward import padded
from routebench_dataset.rules import QUEUES
from routebench_dataset.rules.documents import PlainDocument


class EncodedDocument(NamedTuple):
    tokens: list[int]
    weights: list[float]
    """At each place, the loss weight of the token that follows. The last is 0."""
    masked: bool = False
    """It keeps its place in a step and its share of the step's total weight, and adds nothing to the loss."""


def encode_documents(
    documents: Sequence[PlainDocument],
    tokenizer: Any,
    *,
    queue_weight: float = 1.0,
    queues: Sequence[str] = QUEUES,
    context: int | None = None,
) -> list[EncodedDocument]:
    """Tokenize documents as training does: each whole, and with an end token.

    Args:
        documents: Each has an `id` and a `text`.
        tokenizer: The model's.
        queue_weight: The weight of the queue names' tokens, against 1 for all others.
        queues: The queue names.
        context: The most tokens that the model reads, if it has a limit.

    Returns:
        The tokens and loss weights of each document.

    Raises:
        InputError: A document is longer than `context`.
    """
    names = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, queues))})(?!\w)")
    texts = [document["text"] for document in documents]
    batch = tokenizer(texts, return_offsets_mapping=True, split_special_tokens=True, verbose=False)
    encoded = []
    for document, ids, offsets in zip(documents, batch["input_ids"], batch["offset_mapping"], strict=True):
        named = {place for match in names.finditer(document["text"]) for place in range(*match.span())}
        weights = [1.0 if named.isdisjoint(range(*span)) else float(queue_weight) for span in offsets]
        if tokenizer.eos_token_id not in (None, ids[-1]):
            ids, weights = [*ids, tokenizer.eos_token_id], [*weights, 1.0]
        if context is not None and len(ids) > context:
            raise InputError(
                f"Document {document['id']} has {len(ids)} tokens, and the model reads {context}."
            )
        encoded.append(EncodedDocument(ids, [*weights[1:], 0.0]))
    return encoded


def corpus_vocabulary(documents: Sequence[EncodedDocument]) -> Tensor:
    """The tokens that the documents have, in rising order."""
    return torch.tensor(sorted({token for document in documents for token in document.tokens}))


@contextmanager
def head_replaced(model: Any, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Whatever the model does to its logits afterwards, such as capping them, still happens."""
    head = getattr(model, "module", model).get_output_embeddings()  # several processes wrap the model
    head.forward = forward
    try:
        yield
    finally:
        del head.forward


def document_losses(
    model: nn.Module,
    documents: Sequence[EncodedDocument],
    vocabulary: Tensor | None = None,
    *,
    log_odds: bool = False,
) -> Tensor:
    """Each document's weighted sum of next-token cross-entropies, from one pass. Gradients flow through it.

    Args:
        model: A causal language model, with or without an adapter.
        documents: From `encode_documents`.
        vocabulary: Take the softmax over only these tokens, which are in rising order. By default, over all.
        log_odds: For each token, take minus its log-odds against all the others, as attribution may.

    Returns:
        One float32 loss for each document.
    """
    device = next(model.parameters()).device
    # One document a row, never packed: linear attention would carry one document into the next.
    tokens = padded([document.tokens for document in documents], 0, device)
    weights = padded([document.weights for document in documents], 0, device)
    targets = tokens.roll(-1, 1).flatten()
    # Not TRL's fused head, which is slower on a CPU. Smaller passes bound the logits' memory.
    if vocabulary is None:
        logits = model(input_ids=tokens, use_cache=False).logits
    else:
        head, kept = cast(Any, getattr(model, "module", model)).get_output_embeddings(), vocabulary.to(device)
        bias = None if head.bias is None else head.bias[kept]
        with head_replaced(model, partial(nn.functional.linear, weight=head.weight[kept], bias=bias)):
            logits = model(input_ids=tokens, use_cache=False).logits
        targets = torch.searchsorted(kept, targets)
    logits = logits.float().flatten(0, 1)
    losses: Tensor
    if log_odds:
        others = logits.scatter(1, targets[:, None], -torch.inf).logsumexp(dim=1)
        losses = others - logits.gather(1, targets[:, None])[:, 0]
    else:
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
    return (losses.view_as(weights) * weights).sum(dim=1)


def step_loss(
    model: nn.Module,
    documents: Sequence[EncodedDocument],
    whole_step: Sequence[EncodedDocument] | None = None,
    vocabulary: Tensor | None = None,
) -> Tensor:
    """The loss of a step, as `steps.jsonl` logs it: the weighted mean over all its tokens.

    Args:
        model: A causal language model, with or without an adapter.
        documents: Those of the step, or of one of its passes.
        whole_step: All the step's documents, if it is split. The passes' losses then add up to the step's.
        vocabulary: As in `document_losses`.

    Returns:
        A scalar that gradients flow through.
    """
    total_weight = sum(sum(document.weights) for document in whole_step or documents)
    losses = document_losses(model, documents, vocabulary)
    return losses.dot(losses.new_tensor([not document.masked for document in documents])) / total_weight
