"""The gradient of every document and query, and their products, within a budget of memory.

A block of the queries' gradients is held, and the documents stream past it. Each block reads the corpus once.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from peft.tuners import lora
from peft.utils import ModulesToSaveWrapper
from torch import Tensor, nn

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, loading_base
from routebench_dataset.errors import InputError
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.checkpoint import pretrained_checkpoint, resolve_checkpoint
from routebench_dataset.models.hf.adapters import load_adapted
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.progress import progress, say
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.statistics import Integers
from routebench_dataset.training.lora.layers import fold_narrow_layers, refusing, within_rounding
from routebench_dataset.training.lora.objective import (
    EncodedDocument,
    corpus_vocabulary,
    document_losses,
    encode_documents,
)

GIB = 2**30
DOCUMENT_BLOCK = 64  # enough that their product with the queries does not wait on memory
DOCUMENT_SHARE = 8  # they get one part in this many, since only the queries' block saves passes
CHECKED_LENGTHS = 16
ADAPTER = "default"
TRAINED = (".lora_", ".modules_to_save.")

Example = tuple[EncodedDocument, ...]
"""The rows whose losses add up to the loss of one document or one query."""
Gradients = dict[Tensor, Tensor]
"""For each trained weight, a float32 tensor of examples × its shape. Tied weights are one entry."""
Rule = Callable[[Any, Tensor, Tensor, Gradients], None]
"""Adds a layer's gradients, given its input and its output's gradient, each as examples × tokens × …"""
Visitor = Callable[[Tensor, Tensor, Tensor], None]
"""Gets a LoRA matrix, its input and its output's gradient, each as examples × tokens × …"""
Preconditioner = Callable[[Gradients], None]
"""Changes the queries' gradients in place."""


def load_checkpoint(run: StoredRun, options: MethodOptions, checkpoint: str | None) -> tuple[Any, Any]:
    """The model and tokenizer of the final adapter, or of the one in the run's subfolder `checkpoint`."""
    keep_freed_memory()
    adapter = str(run.location / checkpoint if checkpoint else run.final)
    with loading_base():
        return load_adapted(
            pretrained_checkpoint(options.base) if options.base else resolve_checkpoint(adapter),
            adapter if options.base else None,
            None,
            device=options.device,
            dtype=options.dtype,
            trust_remote_code=options.trust_remote_code,
        )[:2]


class RunGradients:
    """A run's queries and documents at one of its adapters.

    Both gradients are those of a loss, so a product is positive when a step on the document helps the query.
    """

    def __init__(self, run: StoredRun, options: MethodOptions, checkpoint: str | None = None) -> None:
        self.options, self.name = options, checkpoint or "the final adapter"
        model, self.tokenizer = load_checkpoint(run, options, checkpoint)
        self.queries = query_examples(run, self.tokenizer)
        rows, vocabulary = training_rows(run, run.documents, self.tokenizer)
        self.documents: list[Example] = [(row,) for row in rows]
        self.by_length = np.argsort([len(row.tokens) for row in rows], kind="stable")
        with refusing(
            f"Cannot take the gradients of this {model.config.model_type} model in {options.dtype}"
        ):
            self.of_queries = ExampleGradients(model, options.batch_tokens)
            self.blocks = block_sizes(options.memory, self.of_queries.bytes_each)
            self.of_queries.check(self.sample(CHECKED_LENGTHS))
            self.of_queries.check(self.queries)
        self.in_training = self.of_queries.with_loss(partial(document_losses, vocabulary=vocabulary))
        log_odds = options.loss == "log-odds"
        self.of_documents = self.of_queries.with_loss(
            partial(document_losses, vocabulary=vocabulary, log_odds=log_odds)
        )

    def sample(self, count: int) -> list[Example]:
        """At most so many documents, spread evenly from the shortest to the longest."""
        places = np.unique(np.linspace(0, len(self.by_length) - 1, count, dtype=int))
        return [self.documents[place] for place in self.by_length[places]]

    def products(
        self, precondition: Preconditioner | None = None, cosine: bool = False
    ) -> NDArray[np.float32]:
        """Queries × documents or, with `top_tokens`, queries × documents × tokens, where padding has 0."""
        (query_block, document_block), by_token = self.blocks, self.options.top_tokens is not None
        shape = [len(self.queries), len(self.documents), *[max(map(_width, self.documents))] * by_token]
        if by_token and (size := 4 * math.prod(shape) / GIB) > self.options.memory:
            raise InputError(f"The scores of every token take {size:.3g} GiB. Raise --memory.")
        passes = math.ceil(len(self.queries) / query_block)
        if passes > 1:
            say(f"{query_block} queries fit in --memory, so the corpus is read {passes} times.")
        products = np.zeros(shape, dtype=np.float32)
        with progress(f"Gradients at {self.name}", shape[0] + passes * shape[1], "text") as bar:
            for first in range(0, len(self.queries), query_block):
                rows = slice(first, first + query_block)
                held = self.of_queries.of(self.queries[rows], bar.update)
                if precondition:
                    precondition(held)
                for start in range(0, len(self.by_length), document_block):
                    columns = self.by_length[start : start + document_block]
                    documents = [self.documents[column] for column in columns]
                    if by_token:
                        found = self.of_documents.token_products(documents, held, bar.update)
                        products[rows, columns, : found.shape[2]] = found.cpu().numpy()
                    else:
                        products[rows, columns] = _multiply(
                            held, self.of_documents.of(documents, bar.update), cosine
                        )
                del held  # before the next block is made
        if not np.isfinite(products).all():
            raise InputError("The gradients are not finite. The adapter is damaged, or try --dtype float32.")
        return products


def block_sizes(memory: float, bytes_each: int) -> tuple[int, int]:
    """How many gradients of queries, and of documents, to hold in `memory` GiB."""
    room = int(memory * GIB) // bytes_each
    if room < 2:
        raise InputError(
            f"A query's gradient and a document's take {2 * bytes_each / GIB:.3g} GiB. Raise --memory."
        )
    documents = min(DOCUMENT_BLOCK, math.ceil(room / DOCUMENT_SHARE))
    return room - documents, documents


def _multiply(queries: Gradients, documents: Gradients, cosine: bool) -> NDArray[np.float32]:
    products = torch.stack([queries[w].flatten(1) @ documents[w].flatten(1).T for w in queries]).sum(dim=0)
    if cosine:
        products /= torch.outer(_norms(queries), _norms(documents)).clamp(min=torch.finfo().tiny)
    return products.cpu().numpy()


def training_rows(
    run: StoredRun, documents: Sequence[PlainDocument], tokenizer: Any
) -> tuple[list[EncodedDocument], Tensor | None]:
    """The documents as the run trained on them, and the tokens of its softmax if that was not over all."""
    encode = partial(
        encode_documents, tokenizer=tokenizer, queue_weight=run.settings.queue_weight, queues=run.queues
    )
    return encode(documents), corpus_vocabulary(encode(run.corpus)) if run.settings.head == "corpus" else None


def token_ends(run: StoredRun, options: MethodOptions, width: int) -> tuple[Integers, Integers]:
    """Documents × `width`: where in its text each token ends. And how many tokens of each have a loss."""
    tokenizer = load_checkpoint(run, options.model_copy(update={"device": "cpu"}), None)[1]
    texts = [document["text"] for document in run.documents]
    spans = tokenizer(texts, return_offsets_mapping=True, split_special_tokens=True, verbose=False)
    ends = [
        np.maximum.accumulate([end for _, end in offsets] + [len(text)] * (width - len(offsets)))
        for text, offsets in zip(texts, spans["offset_mapping"], strict=True)
    ]
    return np.array(ends), np.array(
        [len(row.tokens) - 1 for row in encode_documents(run.documents, tokenizer)]
    )


def query_examples(run: StoredRun, tokenizer: Any) -> list[Example]:
    """Tokenize a run's queries as evaluation does.

    Args:
        run: As `open_run` gives it.
        tokenizer: The run's.

    Returns:
        Two rows for each query: the prompt with its answer, weighted 1, and with the other choice, weighted
        -1. Their `document_losses` add up to minus the answer's log-odds. A query with no choices has the
        first row alone.
    """
    prompter = Prompter(tokenizer)
    examples: list[Example] = []
    for query in run.queries:
        answers = [query["answer"], *set(query.get("choices", ())) - {query["answer"]}]
        pairs = prompter.pairs([(query["prompt"], answer) for answer in answers])
        examples.append(
            tuple(_answer_row(*pair, sign) for pair, sign in zip(pairs, (1.0, -1.0), strict=False))
        )
    return examples


def _answer_row(prompt: Ids, answer: Ids, weight: float) -> EncodedDocument:
    weights = [0.0] * len(prompt) + [weight] * len(answer)
    return EncodedDocument([*prompt, *answer], [*weights[1:], 0.0])


class _PartialBatchError(Exception):
    """A trained layer read only some of the tokens. No gradient has been added yet."""


class ExampleGradients:
    """The gradient of every example in a batch, from one backward pass.

    A layer's gradient is a sum over tokens of its output's gradient times its input. Autograd sums over the
    whole batch. Here hooks take that sum for each example, and autograd is asked for no weight's gradient.

    That needs every trained layer to read the whole batch, which experts do not. Such a model, or any on
    which the hooks disagree with autograd, gets a plain backward pass for each row.

    The model has an adapter of ours. It is left frozen, with its dropout off.
    """

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model, self.batch_tokens = model.eval().requires_grad_(False), batch_tokens
        self.weights = [w for name, w in model.named_parameters() if any(part in name for part in TRAINED)]
        layers = dict(_rules(model))
        self.rules = {layer: rule for layer, rule in layers.items() if rule}
        self.batched = len(self.rules) == len(layers)
        self.losses: Callable[[Any, Sequence[EncodedDocument]], Tensor] = document_losses
        fold_narrow_layers(model)

    def with_loss(self, losses: Callable[[Any, Sequence[EncodedDocument]], Tensor]) -> Self:
        other = copy.copy(self)
        other.losses = losses
        return other

    @property
    def bytes_each(self) -> int:
        return torch.float32.itemsize * sum(weight.numel() for weight in self.weights)

    def check(self, examples: Sequence[Example]) -> None:
        """Stop batching unless it gives autograd's gradients, on the two that would be padded the most."""
        if not self.batched:
            return
        shortest, *others = sorted(examples, key=_width)
        pair = [shortest, *[other for other in others if self.batch_size([other]) > 1][-1:]]
        errors = self._zeros(len(pair))
        self._add(pair, errors)
        if self.batched:
            sizes = _norms(errors)
            self._add_plain(pair, errors, sign=-1)
            self.batched = all(map(partial(within_rounding, dtype=self.model.dtype), _norms(errors), sizes))

    def of(self, examples: Sequence[Example], done: Callable[[int], object]) -> Gradients:
        """The gradients of examples with equally many rows. `done` is called with each batch's size."""
        gradients, size = self._zeros(len(examples)), self.batch_size(examples)
        for start in range(0, len(examples), size):
            batch = examples[start : start + size]
            self._add(batch, {weight: whole[start : start + size] for weight, whole in gradients.items()})
            done(len(batch))
        return gradients

    def visit_tokens(self, batch: Sequence[Example], visit: Visitor) -> None:
        """Show each token's part of the gradient, which is the outer product of the two vectors."""

        def by_matrix(layer: Any, inputs: Tensor, upstream: Tensor) -> None:
            for part in _lora_parts(layer, inputs, upstream):
                visit(*part)

        if self.batched and set(self.rules.values()) == {_add_lora}:
            with suppress(_PartialBatchError):
                return self._backward(batch, by_matrix)
        raise InputError(
            "ekfac and --top-tokens need plain LoRA layers that read whole batches. This run has trained "
            "embeddings or experts, or padding changes its model's output."
        )

    def token_products(
        self, examples: Sequence[Example], queries: Gradients, done: Callable[[int], object]
    ) -> Tensor:
        """Queries × examples × tokens. Over an example's tokens, they add up to the gradients' product."""
        count, size = len(next(iter(queries.values()))), self.batch_size(examples)
        products = self.weights[0].new_zeros(
            len(examples), max(map(_width, examples)), count, dtype=torch.float32
        )
        # Each as queries × rank × width, so that no token's whole gradient is ever made.
        flipped = {weight: each.shape[1] > each.shape[2] for weight, each in queries.items()}
        wide = {weight: each.mT.contiguous() if flipped[weight] else each for weight, each in queries.items()}

        def add(part: Tensor, weight: Tensor, inputs: Tensor, upstream: Tensor) -> None:
            narrow, broad = (inputs, upstream) if flipped[weight] else (upstream, inputs)
            through = (broad @ wide[weight].flatten(0, 1).T).view(*broad.shape[:2], count, -1)
            part[:, : inputs.shape[1]] += (through @ narrow[..., None])[..., 0]

        for start in range(0, len(examples), size):
            self.visit_tokens(
                batch := examples[start : start + size], partial(add, products[start : start + size])
            )
            done(len(batch))
        return torch.permute(products, (2, 0, 1))

    def _zeros(self, count: int) -> Gradients:
        return {w: w.new_zeros(count, *w.shape, dtype=torch.float32) for w in self.weights}

    def batch_size(self, examples: Sequence[Example]) -> int:
        return max(1, self.batch_tokens // (max(map(_width, examples)) * len(examples[0])))

    def _add(self, batch: Sequence[Example], gradients: Gradients) -> None:
        def by_rule(layer: Any, inputs: Tensor, upstream: Tensor) -> None:
            self.rules[layer](layer, inputs, upstream, gradients)

        if self.batched:
            try:
                return self._backward(batch, by_rule)
            except _PartialBatchError:
                self.batched = False
        return self._add_plain(batch, gradients)

    @torch.enable_grad()
    def _add_plain(self, batch: Sequence[Example], gradients: Gradients, sign: int = 1) -> None:
        with ExitStack() as frozen_again:
            for weight in self.weights:
                frozen_again.callback(weight.requires_grad_().requires_grad_, False)
            for place, example in enumerate(batch):
                for row in example:
                    loss = self.losses(self.model, [row]).sum()
                    parts = torch.autograd.grad(loss, self.weights, allow_unused=True)
                    for weight, part in zip(self.weights, parts, strict=True):
                        if part is not None:  # as for an expert that no token chose
                            gradients[weight][place].add_(part, alpha=sign)

    @torch.enable_grad()
    def _backward(self, batch: Sequence[Example], visit: Callable[[Any, Tensor, Tensor], None]) -> None:
        rows = [row for example in batch for row in example]
        width = max(len(row.tokens) for row in rows)

        def watch(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if output.shape[:-1] not in ((len(rows), width), (len(rows) * width,)):
                raise _PartialBatchError
            if not output.requires_grad:  # the graph begins at the first trained layers
                output = output.requires_grad_().clone()
            output.register_hook(partial(add, layer, arguments[0].detach()))  # type: ignore[no-untyped-call]
            return output

        def add(layer: nn.Module, inputs: Tensor, upstream: Tensor) -> None:
            upstream = upstream.reshape(len(batch), -1, upstream.shape[-1]).float()
            visit(layer, inputs.reshape(*upstream.shape[:2], -1), upstream)

        with ExitStack() as hooks:
            for layer in self.rules:
                hooks.enter_context(layer.register_forward_hook(watch))
            loss = self.losses(self.model, rows).sum()
        loss.backward()  # type: ignore[no-untyped-call]


def _norms(gradients: Gradients) -> Tensor:
    """The length of each example's gradient."""
    # Row by row first: one float32 norm of millions of numbers loses the small ones.
    rows = [torch.linalg.vector_norm(part, dim=-1).reshape(len(part), -1) for part in gradients.values()]
    return torch.cat(rows, dim=1).square().sum(dim=1).sqrt()


def _width(example: Example) -> int:
    return max(len(row.tokens) for row in example)


def _rules(model: nn.Module) -> Iterator[tuple[nn.Module, Rule | None]]:
    """Each trained layer, with its rule if there is one."""
    for layer in model.modules():
        saved = layer.modules_to_save[ADAPTER] if isinstance(layer, ModulesToSaveWrapper) else None
        if isinstance(layer, lora.Linear):
            yield layer, _add_lora
        elif isinstance(saved, nn.Linear):
            yield layer, _add_head
        elif isinstance(saved, nn.Embedding):
            yield layer, _add_embedding
        elif saved is not None or isinstance(layer, lora.LoraLayer):
            yield layer, None


def _lora_parts(layer: Any, inputs: Tensor, upstream: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each of the layer's two matrices, with its own input and its own output's gradient."""
    down, up, scale = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight, layer.scaling[ADAPTER]
    inputs = inputs.float()
    yield down, inputs, upstream @ (scale * up.float())
    yield up, inputs @ (scale * down.float()).T, upstream


def _add_lora(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    for weight, read, returned in _lora_parts(layer, inputs, upstream):
        gradients[weight].baddbmm_(returned.mT, read)


def _add_head(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    head = layer.modules_to_save[ADAPTER]
    gradients[head.weight].baddbmm_(upstream.mT, inputs.float())
    if head.bias is not None:
        gradients[head.bias] += upstream.sum(dim=1)


def _add_embedding(layer: Any, inputs: Tensor, upstream: Tensor, gradients: Gradients) -> None:
    # The derivative of the module itself, since some scale their output and some hold a padding row still.
    embedding = layer.modules_to_save[ADAPTER]
    weight = embedding.weight.detach().float().requires_grad_()
    for total, tokens, part in zip(gradients[embedding.weight], inputs.squeeze(-1), upstream, strict=True):
        with torch.enable_grad():
            embedded = torch.func.functional_call(embedding, {"weight": weight}, tokens)
        total += torch.autograd.grad(embedded, weight, part)[0]
