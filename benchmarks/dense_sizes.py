"""One real optimizer step at each of the paper's sizes, with its peak memory and its tokens a second.

python benchmarks/dense_sizes.py [SIZE]... [--episodes N] [--steps N]

The step is the trainer's own, on paper-scale episodes. By default it has one episode, and on a CPU 612m then
needs about 10 GB. On a GPU, try `--episodes 15 --steps 10`: the last step is the one timed.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import TrainerCallback

from routebench_dataset.models.dense.encoding import PADDING
from routebench_dataset.models.hf.pretrained import fingerprint
from routebench_dataset.training.dense.settings import PAPER_RATES, dense_runtime, dense_settings
from routebench_dataset.training.dense.trainer import DenseTrainer, new_model


class Stopwatch(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        self.seconds = time.perf_counter() - self.start


def measure(size: str, episodes: int, steps: int) -> str:
    settings = dense_settings(size, steps=steps, warmup=0, batch_size=episodes)
    runtime = dense_runtime(size, micro_batch=episodes)
    model, watch = new_model(settings, seed=0), Stopwatch()
    before = fingerprint(model.network)
    with TemporaryDirectory() as folder:
        trainer = DenseTrainer(model, settings, runtime, Path(folder), seed=0, validate=lambda _: {})
        trainer.add_callback(watch)
        trainer.run(size)
    if fingerprint(model.network) == before:
        raise RuntimeError(f"The step left the weights of {size} as they were.")
    tokens = int((trainer.data_collator([{"part": steps - 1}])["batch"].segments != PADDING).sum())
    if model.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"{size:<6}{model.architecture.parameters():>13,}{model.device.type:>8}{tokens:>8,}"
        f"{watch.seconds:>9.1f}{tokens / watch.seconds:>10,.0f}{peak / 1e9:>9.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=list(PAPER_RATES))
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1)
    arguments = parser.parse_args()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    print(
        f"{'Size':<6}{'Parameters':>13}{'Device':>8}{'Tokens':>8}{'Seconds':>9}{'Tokens/s':>10}{'Peak GB':>9}"
    )
    # A process for each size, so that the peak is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in arguments.sizes:
            print(pool.submit(measure, size, arguments.episodes, arguments.steps).result(), flush=True)


if __name__ == "__main__":
    main()
