"""The reference attribution methods. To add one, write its function here and name it in `METHODS`.

A method gives a matrix of queries × documents, in the run's order. A higher score means a more helpful
document. With `top_tokens` it has a third axis, the tokens. Those that take gradients import torch when they
are called, so the others run without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError, require
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG
from routebench_dataset.scoring.retrieval import bm25_scores, query_text
from routebench_dataset.training.lora.settings import checkpoint_name

if TYPE_CHECKING:
    from routebench_dataset.attribution.gradients import RunGradients

MODEL_OPTIONS = ("base", "memory", "device", "trust_remote_code")
GRADIENT_OPTIONS = (*MODEL_OPTIONS, "batch_tokens", "dtype", "loss")
MOMENT_DOCUMENTS, CURVATURE_DOCUMENTS = 128, 2000
"""At most so many estimate the optimizer's state, and the curvature."""

Matrix = NDArray[np.floating]


def random(run: StoredRun, options: MethodOptions) -> Matrix:
    """Chance: a uniform draw for each query and document."""
    return np.random.default_rng(options.seed).random((len(run.queries), len(run.documents)))


def bm25(run: StoredRun, options: MethodOptions) -> Matrix:
    """Word overlap between a query, with its answer, and a document. The model plays no part."""
    return bm25_scores(list(map(query_text, run.queries)), [row["text"] for row in run.documents])


def embedding(run: StoredRun, options: MethodOptions) -> Matrix:
    """Similarity in the input embeddings of the base model. Training plays no part."""
    require("train")
    from routebench_dataset.attribution.methods.similarity import embedding_scores

    return embedding_scores(run, options)


def grad_dot(run: StoredRun, options: MethodOptions) -> Matrix:
    """How fast a plain gradient step on a document would raise a query's log-odds, at the final weights."""
    return _at(run, options).products()


def grad_cosine(run: StoredRun, options: MethodOptions) -> Matrix:
    """`grad_dot` between unit gradients, so that a document does not rank high for a large loss alone."""
    return _at(run, options).products(cosine=True)


def tracin(run: StoredRun, options: MethodOptions) -> Matrix:
    """TracIn: what the optimizer's step on a document would do, at each kept checkpoint.

    A checkpoint stands for all the steps since the one before it, and so for the sum of their rates. The rate
    of its last step alone would all but drop the last checkpoint, where the schedule ends near 0.
    """
    kept = run.result["checkpoint_steps"]  # the first is 0, the initial adapter
    if len(kept) < 2:
        raise InputError(f"tracin needs checkpoints, and {run.location} kept none. Train with --checkpoints.")
    rates = run.learning_rates()
    for step in kept[1:]:  # a missing one fails now, and not hours later
        (run.location / checkpoint_name(step)).require(ADAPTER_CONFIG)
    require("train")
    from routebench_dataset.attribution.methods.preconditioners import OptimizerScale

    scale = OptimizerScale(run.settings, len(run.corpus))

    def at_checkpoint(before: int, step: int) -> Matrix:
        at = _at(run, options, checkpoint_name(step))
        scale.observe(at.in_training, at.sample(MOMENT_DOCUMENTS), step - before)
        return sum(rates[before:step]) * at.products(scale)

    return reduce(np.add, starmap(at_checkpoint, pairwise(kept)))


def ekfac(run: StoredRun, options: MethodOptions) -> Matrix:
    """An influence function: `grad_dot` through the inverse of the documents' curvature."""
    at = _at(run, options)
    from routebench_dataset.attribution.methods.preconditioners import Ekfac

    return at.products(Ekfac(at.of_documents, at.sample(CURVATURE_DOCUMENTS), options.damping))


def metagradient(run: StoredRun, options: MethodOptions) -> Matrix:
    """The exact derivative of a query's log-odds by a document's weight, through the whole run."""
    require("train")
    from routebench_dataset.attribution.methods.replay import metagradients

    return metagradients(run, options)


@dataclass(frozen=True)
class Method:
    score: Callable[[StoredRun, MethodOptions], Matrix]
    options: tuple[str, ...] = ()
    """Those of `MethodOptions` that it reads. Any other is refused."""


METHODS = {
    "random": Method(random, ("seed",)),
    "bm25": Method(bm25),
    "embedding": Method(embedding, ("base", "trust_remote_code")),
    "grad-dot": Method(grad_dot, (*GRADIENT_OPTIONS, "top_tokens")),
    "grad-cosine": Method(grad_cosine, GRADIENT_OPTIONS),
    "tracin": Method(tracin, (*GRADIENT_OPTIONS, "top_tokens")),
    "ekfac": Method(ekfac, (*GRADIENT_OPTIONS, "top_tokens", "damping")),
    "metagradient": Method(metagradient, MODEL_OPTIONS),
}


def _at(run: StoredRun, options: MethodOptions, checkpoint: str | None = None) -> "RunGradients":
    require("train")
    from routebench_dataset.attribution.gradients import RunGradients

    return RunGradients(run, options, checkpoint)
