"""Do a mixture's experts stand for solver families? The paper's Table 11."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy

from routebench_dataset.episodes.arrays import Integers
from routebench_dataset.errors import InputError
from routebench_dataset.results.routing import ExpertLayer, ExpertScores


def score_experts(chosen: Integers, routes: Sequence[str]) -> ExpertScores:
    """`chosen` is the experts at each row's query, [rows, layers, top_k], and `routes` the oracle's.

    Purity is the percentage of assignments that are of their expert's commonest route. MI is the mutual
    information of expert and route over the route's entropy, from 0 to 1. Each is a mean over the layers.
    """
    if chosen.ndim != 3 or len(chosen) != len(routes) or len(set(routes)) < 2:
        raise InputError("Expert scores need [rows, layers, top_k] experts, and rows of two or more routes.")
    _, route, counts = np.unique(routes, return_inverse=True, return_counts=True)
    layers: list[ExpertLayer] = []
    for experts in chosen.swapaxes(0, 1):
        table = np.zeros((chosen.max() + 1, len(counts)))
        np.add.at(table, (experts, route[:, None]), 1)
        information = entropy(table.sum(axis=1)) + entropy(counts) - entropy(table.ravel())
        layers.append(
            {
                "expert_purity": float(100 * table.max(axis=1).sum() / table.sum()),
                "expert_mi": float(np.clip(information / entropy(counts), 0, 1)),
                "experts_used": int(table.any(axis=1).sum()),
            }
        )
    return {
        "expert_purity": float(np.mean([layer["expert_purity"] for layer in layers])),
        "expert_mi": float(np.mean([layer["expert_mi"] for layer in layers])),
        "chance_purity": float(100 * counts.max() / counts.sum()),
        "layers": layers,
    }
