"""What the trainer and the data cost over a bare PyTorch loop on ready batches.

OMP_NUM_THREADS=1 python benchmarks/dense_loop.py
"""

import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import TrainerCallback

from routebench_dataset.training.dense.scores import Validation
from routebench_dataset.training.dense.settings import DenseSettings, dense_runtime, dense_settings
from routebench_dataset.training.dense.trainer import (
    MAX_GRAD_NORM,
    DenseTrainer,
    EpisodeFeed,
    Objective,
    make_optimizer,
    new_model,
)

# A stretch is long enough for the stream to draw several blocks.
STRETCH, STRETCHES = 10, 6
MOST_OVERHEAD = 25


class TakeTurns(TrainerCallback):
    """Runs the bare loop between stretches of the trainer's, so that both meet the same machine."""

    def __init__(self, settings: DenseSettings) -> None:
        model = new_model(settings, seed=0)
        feed = EpisodeFeed(model, settings, seed=0, parts=1)
        self.batches = [feed([{"part": step}]) for step in range(STRETCH * STRETCHES)]
        self.objective = Objective(model.network, settings.balance_weight)
        self.optimizer = make_optimizer(model.network, settings)
        self.bare: list[float] = []
        self.trainer: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % STRETCH:
            return
        middle = time.perf_counter()
        for batch in self.batches[state.global_step - STRETCH : state.global_step]:
            self.objective(**batch).backward()
            torch.nn.utils.clip_grad_norm_(self.objective.parameters(), MAX_GRAD_NORM)
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.trainer.append((middle - self.start) / STRETCH)
        self.start = time.perf_counter()
        self.bare.append((self.start - middle) / STRETCH)


def measure(encoding: str) -> bool:
    settings = dense_settings("tiny", encoding=encoding, steps=STRETCH * STRETCHES)
    model, turns, validation = new_model(settings, seed=0), TakeTurns(settings), Validation(settings)
    with TemporaryDirectory() as folder:
        runtime = dense_runtime("tiny", device="cpu")
        trainer = DenseTrainer(model, settings, runtime, Path(folder), seed=0, validate=lambda _: {})
        trainer.add_callback(turns)
        trainer.run(encoding)
    start = time.perf_counter()
    validation(model)
    validating = (time.perf_counter() - start) / settings.log_every
    # The first stretch warms both loops up. Validation is charged to the trainer, as often as a run does it.
    bare, ours = statistics.fmean(turns.bare[1:]), statistics.fmean(turns.trainer[1:]) + validating
    overhead = 100 * (ours / bare - 1)
    print(
        f"tiny {encoding:<7} bare loop {1000 * bare:6.1f} ms a step, trainer and data {1000 * ours:6.1f} ms: "
        f"{overhead:+.1f}%  under {MOST_OVERHEAD}%{'' if overhead < MOST_OVERHEAD else '  MISSED'}",
        flush=True,
    )
    return overhead < MOST_OVERHEAD


if __name__ == "__main__":
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    met = [measure(encoding) for encoding in ("rows", "tokens")]
    sys.exit(0 if all(met) else 1)
