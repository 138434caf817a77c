"""The products of the queries' gradients with the documents', within a budget of memory.

A block of the queries' gradients is held, and the documents stream past it. Each block reads the corpus once.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from routebench_dataset.attribution.gradients.examples import document_examples, query_examples
from routebench_dataset.attribution.gradients.per_example import ExampleGradients, Gradients, norms
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, loading_base
from routebench_dataset.errors import InputError
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.checkpoint import pretrained_checkpoint, resolve_checkpoint
from routebench_dataset.models.hf.adapters import load_adapted
from routebench_dataset.progress import progress, say
from routebench_dataset.training.lora.checks import refusing

GIB = 2**30
DOCUMENT_BLOCK = 64  # enough that their product with the queries does not wait on memory
DOCUMENT_SHARE = 8  # they get one part in this many, since only the queries' block saves passes
CHECKED_LENGTHS = 16


def gradient_products(
    run: StoredRun, options: MethodOptions, checkpoint: str | None = None, *, cosine: bool = False
) -> NDArray[np.float32]:
    """Queries × documents, at the final adapter, or at the one in the run's subfolder `checkpoint`.

    Both gradients are those of a loss, so a product is positive when a step on the document helps the query.
    """
    keep_freed_memory()
    try:
        return _products(run, options, checkpoint, cosine)
    except torch.OutOfMemoryError:
        raise InputError(
            f"The device ran out of memory in {options.dtype}. Lower --memory or --batch-tokens."
        ) from None


def _products(
    run: StoredRun, options: MethodOptions, checkpoint: str | None, cosine: bool
) -> NDArray[np.float32]:
    adapter = str(run.location / checkpoint if checkpoint else run.final)
    with loading_base():
        model, tokenizer, _ = load_adapted(
            pretrained_checkpoint(options.base) if options.base else resolve_checkpoint(adapter),
            adapter if options.base else None,
            None,
            device=options.device,
            dtype=options.dtype,
            trust_remote_code=options.trust_remote_code,
        )
    queries = query_examples(run, tokenizer)
    by_length = np.argsort([len(document["text"]) for document in run.documents], kind="stable")
    spread = by_length[np.unique(np.linspace(0, len(by_length) - 1, CHECKED_LENGTHS, dtype=int))]
    sample = document_examples(run, [run.documents[place] for place in spread], tokenizer)
    with refusing(f"Cannot take the gradients of this {model.config.model_type} model in {options.dtype}"):
        gradients = ExampleGradients(model, options.batch_tokens)
        query_block, document_block = block_sizes(options.memory, gradients.bytes_each)
        gradients.check(sample)
        gradients.check(queries)
    passes = math.ceil(len(queries) / query_block)
    if passes > 1:
        say(f"{query_block} queries fit at once, so the corpus is read {passes} times. --memory allows more.")

    products = np.empty((len(queries), len(run.documents)), dtype=np.float32)
    total = len(queries) + passes * len(run.documents)
    with progress(f"Gradients at {checkpoint or 'the final adapter'}", total, "text") as bar:
        for first in range(0, len(queries), query_block):
            rows = slice(first, first + query_block)
            held = gradients.of(queries[rows], bar.update)
            for start in range(0, len(by_length), document_block):
                columns = by_length[start : start + document_block]
                documents = document_examples(run, [run.documents[column] for column in columns], tokenizer)
                products[rows, columns] = _multiply(held, gradients.of(documents, bar.update), cosine)
            del held  # before the next block is made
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
        products /= torch.outer(norms(queries), norms(documents)).clamp(min=torch.finfo().tiny)
    if not products.isfinite().all():
        raise InputError("The gradients are not finite. The adapter is damaged, or try --dtype float32.")
    return products.cpu().numpy()
