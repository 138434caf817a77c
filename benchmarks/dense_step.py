"""What a training step costs on a CPU, against the same model in transformers' stock layers.

OMP_NUM_THREADS=1 python benchmarks/dense_step.py

Both sides do the same work: every token of the same episodes goes through every layer.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from itertools import count, islice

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
TARGET = 1.25
ENCODINGS = ("rows", "tokens")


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


def measure(encoding: str) -> bool:
    settings = dense_settings("tiny", encoding=encoding)
    # The two take turns, so that both meet the same machine.
    turns = zip(step_times(settings, lean=False), step_times(settings, lean=True), strict=True)
    stock, ours = map(statistics.median, zip(*islice(turns, WARM_UP, WARM_UP + STEPS), strict=True))
    met = stock / ours >= TARGET
    print(
        f"{encoding:<7} stock {1000 * stock:6.1f} ms a step, ours {1000 * ours:6.1f} ms: "
        f"{stock / ours:.2f} times as fast, at least {TARGET}{'' if met else '  MISSED'}",
        flush=True,
    )
    return bool(met)


if __name__ == "__main__":
    keep_freed_memory()
    results = [measure(encoding) for encoding in ENCODINGS]
    sys.exit(0 if all(results) else 1)
