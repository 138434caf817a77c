"""TracIn: the gradient dot at each kept checkpoint, weighted by the learning rates that it stands for."""

import json
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.gradients import gradient_products
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG
from routebench_dataset.training.lora.run import STEPS


def score(run: StoredRun, options: MethodOptions) -> NDArray[np.floating]:
    rates = checkpoint_rates(run)
    for checkpoint in rates:  # a missing one fails now, and not hours later
        (run.location / checkpoint).require(ADAPTER_CONFIG)
    scores = np.zeros((len(run.queries), len(run.documents)))
    for checkpoint, rate in rates.items():
        scores += rate * gradient_products(run, options, checkpoint)
    return scores


def checkpoint_rates(run: StoredRun) -> dict[str, float]:
    """A checkpoint stands for all the steps since the one before it, and so for the sum of their rates.

    The rate of its own step would all but drop the last checkpoint, where the schedule ends near 0.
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
