"""The products of the queries' gradients with the documents', within a budget of memory.

A block of the queries' gradients is held, and the documents stream past it. Each block reads the corpus once.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from routebench_dataset.attribution.gradients.examples import document_examples, query_examples
from routebench_dataset.attribution.gradients.per_example import ExampleGradients, Gradients
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.checkpoint import resolve_checkpoint
from routebench_dataset.models.hf.adapters import load_adapted
from routebench_dataset.progress import progress, say

GIB = 2**30
DOCUMENT_BLOCK = 64  # enough that their product with the queries does not wait on memory
DOCUMENT_SHARE = 8  # they get one part in this many, since only the queries' block saves passes


def gradient_products(
    run: StoredRun, options: MethodOptions, adapter: str = FINAL_MODEL, *, cosine: bool = False
) -> NDArray[np.float32]:
    """Queries × documents, at the adapter in one of the run's subfolders.

    Both gradients are those of a loss, so a product is positive when a step on the document helps the query.
    """
    keep_freed_memory()
    model, tokenizer, _ = load_adapted(
        resolve_checkpoint(str(run.location / adapter)),
        None,
        None,
        device=options.device,
        dtype=options.dtype,
        trust_remote_code=options.trust_remote_code,
    )
    gradients = ExampleGradients(model, options.batch_tokens)
    queries = query_examples(run, tokenizer)
    query_block, document_block = block_sizes(options.memory, gradients.bytes_each)
    passes = math.ceil(len(queries) / query_block)
    if passes > 1:
        say(f"{query_block} queries fit at once, so the corpus is read {passes} times. --memory allows more.")

    products = np.empty((len(queries), len(run.documents)), dtype=np.float32)
    by_length = np.argsort([len(document["text"]) for document in run.documents], kind="stable")
    with progress(f"Gradients at {adapter}", len(queries) + passes * len(run.documents), "text") as bar:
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
        products /= torch.outer(_norms(queries), _norms(documents)).clamp(min=torch.finfo().tiny)
    if not products.isfinite().all():
        raise InputError("The gradients are not finite. The adapter is damaged, or try --dtype float32.")
    return products.cpu().numpy()


def _norms(gradients: Gradients) -> Tensor:
    # Row by row first: one float32 norm of millions of numbers loses the small ones.
    rows = [torch.linalg.vector_norm(part, dim=-1).reshape(len(part), -1) for part in gradients.values()]
    return torch.cat(rows, dim=1).square().sum(dim=1).sqrt()
