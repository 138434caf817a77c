"""What a training step costs on a CPU, against the same model in transformers' own layers.

OMP_NUM_THREADS=1 python benchmarks/dense_step.py
"""

import statistics
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import torch

from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.training.dense.settings import DenseSettings, dense_settings
from routebench_dataset.training.dense.trainer import (
    MAX_GRAD_NORM,
    EpisodeFeed,
    Objective,
    make_optimizer,
    new_model,
)

WARM_UP, STEPS = 2, 9
# A size, its changes, and the least speed-up.
CASES: list[tuple[str, dict[str, Any], float]] = [
    ("tiny", {}, 1.25),
    ("tiny", {"encoding": "tokens"}, 1.25),
    ("mini", {}, 5),
]


def step_times(settings: DenseSettings, lean: bool) -> Iterator[float]:
    """The CPU seconds of each step, from drawing its episodes to updating the weights."""
    model = new_model(settings, seed=0)
    feed, objective = EpisodeFeed(model, settings, seed=0, parts=1), Objective(model.network, 0)
    objective.lean, optimizer = lean, make_optimizer(model.network, settings)
    for step in count():
        start = time.process_time()
        objective(**feed([{"part": step}])).backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        optimizer.zero_grad()
        yield time.process_time() - start


def measure(size: str, changes: dict[str, Any], least: float) -> bool:
    settings = dense_settings(size, **changes)
    whole = dense_settings(size, **changes, token_share=1)
    # The two take turns, so that both meet the same machine.
    turns = zip(step_times(whole, lean=False), step_times(settings, lean=True), strict=True)
    stock, ours = map(statistics.median, zip(*islice(turns, WARM_UP, WARM_UP + STEPS), strict=True))
    met = stock / ours >= least
    print(
        f"{size} {settings.encoding:<7} stock {1000 * stock:6.1f} ms a step, ours {1000 * ours:6.1f} ms: "
        f"{stock / ours:.2f} times as fast, at least {least}{'' if met else '  MISSED'}",
        flush=True,
    )
    return bool(met)


if __name__ == "__main__":
    keep_freed_memory()
    results = [measure(*case) for case in CASES]
    sys.exit(0 if all(results) else 1)
