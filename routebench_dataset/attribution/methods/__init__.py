"""The reference attribution methods. To add one, write its function here and name it in `METHODS`.

A method gives a matrix of queries × documents, in the run's order. A higher score means a more helpful
document. Those that take gradients import torch when they are called, so the others run without it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError, require
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG
from routebench_dataset.scoring.retrieval import bm25_scores, query_text
from routebench_dataset.training.lora.run import STEPS

GRADIENT_OPTIONS = ("base", "memory", "batch_tokens", "device", "dtype", "trust_remote_code")

Matrix = NDArray[np.floating]


def random(run: StoredRun, options: MethodOptions) -> Matrix:
    """Chance: a uniform draw for each query and document."""
    return np.random.default_rng(options.seed).random((len(run.queries), len(run.documents)))


def bm25(run: StoredRun, options: MethodOptions) -> Matrix:
    """Word overlap between a query, with its answer, and a document. The model plays no part."""
    return bm25_scores(list(map(query_text, run.queries)), [row["text"] for row in run.documents])


def grad_dot(run: StoredRun, options: MethodOptions) -> Matrix:
    """How fast a plain gradient step on a document would raise a query's log-odds, at the final weights."""
    return _gradient_products(run, options)


def grad_cosine(run: StoredRun, options: MethodOptions) -> Matrix:
    """`grad_dot` between unit gradients, so that a document does not rank high for a large loss alone."""
    return _gradient_products(run, options, cosine=True)


def tracin(run: StoredRun, options: MethodOptions) -> Matrix:
    """TracIn: `grad_dot` at each kept checkpoint, weighted by the learning rates that it stands for."""
    rates = _checkpoint_rates(run)
    for checkpoint in rates:  # a missing one fails now, and not hours later
        (run.location / checkpoint).require(ADAPTER_CONFIG)
    scores = np.zeros((len(run.queries), len(run.documents)))
    for checkpoint, rate in rates.items():
        scores += rate * _gradient_products(run, options, checkpoint)
    return scores


@dataclass(frozen=True)
class Method:
    score: Callable[[StoredRun, MethodOptions], Matrix]
    options: tuple[str, ...] = ()
    """Those of `MethodOptions` that it reads. Any other is refused."""


METHODS = {
    "random": Method(random, ("seed",)),
    "bm25": Method(bm25),
    "grad-dot": Method(grad_dot, GRADIENT_OPTIONS),
    "grad-cosine": Method(grad_cosine, GRADIENT_OPTIONS),
    "tracin": Method(tracin, GRADIENT_OPTIONS),
}


def _gradient_products(
    run: StoredRun, options: MethodOptions, checkpoint: str | None = None, *, cosine: bool = False
) -> Matrix:
    require("train")
    from routebench_dataset.attribution.gradients import gradient_products

    return gradient_products(run, options, checkpoint, cosine)


def _checkpoint_rates(run: StoredRun) -> dict[str, float]:
    """A checkpoint stands for all the steps since the one before it, and so for the sum of their rates.

    The rate of its last step alone would all but drop the last checkpoint, where the schedule ends near 0.
    """
    kept = run.result["checkpoint_steps"]  # the first is 0, the initial adapter
    if len(kept) < 2:
        raise InputError(f"tracin needs checkpoints, and {run.location} kept none. Train with --checkpoints.")
    log = run.location.require(STEPS)
    try:
        steps = map(json.loads, log.read_text(encoding="utf-8").splitlines())
        rates = {step["step"]: float(step["learning_rate"]) for step in steps}
        return {
            f"checkpoint-{last}": sum(rates[step] for step in range(before + 1, last + 1))
            for before, last in pairwise(kept)
        }
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{log} is damaged: it does not give the rate of every step.") from None
