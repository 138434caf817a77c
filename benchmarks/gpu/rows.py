"""Training a `rows` model on the paper-scale `pairwise`, for as many steps as the machine has time for.

The rate falls to nothing at the last step, so the steps must be known beforehand. `speed` times the machine
and plans them, and `rows` then trains by that plan, a few minutes at a time. `small` then trains the
least-squares architecture in the same way, for a fixed number of steps.
"""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.gpu.bench import Bench, PausedError
from routebench_dataset import train_dense
from routebench_dataset.files import json_sha256
from routebench_dataset.training.dense.settings import Mixture, dense_settings
from routebench_dataset.training.run import listening

AIM, PAPER = 90, 80.9
"""Gap closed. The RouteBench paper's is that of its 306M model, on its episodes."""
# builtin:tiny's recipe with wider heads, since one must hold all 24 dimensions, and the depth to iterate.
MODEL: dict[str, Any] = {
    "encoding": "rows",
    "attention": "bidirectional",
    "configs": ["pairwise"],
    "layers": 16,
    "width": 256,
    "heads": 8,
    "feed_forward": 768,
    "init_std": 0.03,
    "queries": 32,
    "optimizer": "muon",
    "muon_learning_rate": 0.01,
    "learning_rate": 2e-3,
    "weight_decay": 0.02,
    "schedule": "plateau",
    "warmup": 200,
    "dtype": "bfloat16",
    "log_every": 1000,
    "resume_every": 1000,
}
SMALL_AIM = 120
SMALL: dict[str, Any] = {
    "size": "small",
    "configs": ["pairwise", "four_way"],
    "layers": 8,
    "width": 64,
    "heads": 4,
}
SMALL |= {"feed_forward": 128, "steps": 15_000, "batch_size": 600, "micro_batch": 600, "resume_every": 1000}
REHEARSED = {"layers": 1, "width": 16, "heads": 2, "feed_forward": 16, "queries": 2, "warmup": 1}
REHEARSED |= {"log_every": 2, "resume_every": 2, "validation_rows": 24, "test_rows": 120}
BATCH_SIZES = (600, 1200)  # whole blocks of the stream, so that no episode is drawn twice
NEARLY_FREE = 1.3
"""A larger batch is chosen if its step takes at most this many times as long."""
MINUTES, STRETCH_MINUTES = 12, 6.5
SAVING_AND_VALIDATING = 1.05
SETTLING_STEPS, TIMED_STEPS = 30, 150
MOST_WORKERS = 6
BYTES_A_WORKER = 32 << 20
"""Of shared memory, for the batches that it has ready. A container may have little."""


def speed(bench: Bench, minutes: float | None = None, changes: Mapping[str, Any] | None = None) -> None:
    model = MODEL | {"loader_workers": _workers(bench)} | (REHEARSED if bench.rehearsal else {})
    sizes = (12,) if bench.rehearsal else BATCH_SIZES
    plans = [model | {"batch_size": size, "micro_batch": size} | dict(changes or {}) for size in sizes]
    bench.record(loader_workers=plans[0]["loader_workers"], episodes_drawn_a_second_a_core=_drawn(plans[0]))
    seconds: list[float] = []
    for plan in plans:
        seconds.append(_seconds_a_step(bench, plan))
        bench.record(
            **{f"episodes_trained_a_second_at_{plan['batch_size']}": round(plan["batch_size"] / seconds[-1])}
        )
        if seconds[-1] <= NEARLY_FREE * seconds[0]:
            steps = round(60 * (minutes or MINUTES) / seconds[-1] / SAVING_AND_VALIDATING)
            chosen = {"steps": 4 if bench.rehearsal else steps} | plan
    bench.record(plan=chosen, steps=chosen["steps"], batch_size=chosen["batch_size"])


def rows(bench: Bench) -> None:
    if bench.status("speed") != "passed":
        raise RuntimeError("There is no plan to train by. Run the part `speed` first.")
    _train(bench, "rows", bench.results["parts"]["speed"]["plan"], AIM)


def _train(bench: Bench, name: str, plan: Mapping[str, Any], aim: float) -> None:
    folder = bench.folder / f"{name}-{json_sha256(plan)[:8]}"
    bench.record(
        folder=folder.name, curve=bench.part["curve"] if bench.part.get("folder") == folder.name else {}
    )
    stretch = 0 if bench.rehearsal else 60 * STRETCH_MINUTES
    taken = []

    def pause_if_due(step: int) -> None:
        taken.append(step)
        just_saved = len(taken) > 1 and (step - 1) % plan["resume_every"] == 0
        if just_saved and time.monotonic() - bench.started > stretch:
            print(f"   Saved at step {step - 1:,} of {plan['steps']:,}. Run this part again to go on.")
            raise PausedError

    def keep(step: int, logs: Mapping[str, Any]) -> None:
        point = {"loss": logs["loss"], **logs["validation"][plan["configs"][0]]}
        curve = bench.part["curve"] | {str(step): point}
        bench.record(curve=curve, step=step, validation_gap_closed=point["gap_closed"])

    with listening(pause_if_due, keep):
        result = train_dense(folder, device=bench.device, **plan)
    scores = result["routing"][plan["configs"][0]]
    bench.record(
        parameters=result["parameters"],
        episodes=result["steps"] * plan["batch_size"],
        trained_on=result["trained_on"],
        test=result["summary"],
        intervals={name: scores["intervals"][name] for name in ("nrmse", "gap_closed", "gap_closed_within")},
        gap_closed=scores["gap_closed"],
        gap_closed_in_the_paper=PAPER,
    )
    if not bench.rehearsal:
        bench.check("gap_closed", scores["gap_closed"] or 0, least=aim)


def small(bench: Bench) -> None:
    """`builtin:small`'s architecture, wider and deeper, on thirty times the episodes."""
    plan = SMALL | {"loader_workers": _workers(bench)}
    if bench.rehearsal:
        plan |= REHEARSED | {"steps": 4, "batch_size": 10, "further_configs": ()}
    _train(bench, "small", plan, SMALL_AIM)


def _workers(bench: Bench) -> int:
    if bench.rehearsal:
        return 1
    cores = len(os.sched_getaffinity(0))
    return max(0, min(MOST_WORKERS, cores - 1, shutil.disk_usage("/dev/shm").free // BYTES_A_WORKER))


def _drawn(plan: Mapping[str, Any]) -> int:
    """If the workers together draw no more than are trained on, they are what limits the speed."""
    settings = dense_settings("tiny", configs=plan["configs"], queries=plan["queries"], batch_size=1200)
    mixture, start = Mixture(settings, seed=0), time.perf_counter()
    return round(len(mixture.episodes(0)) / (time.perf_counter() - start))


def _seconds_a_step(bench: Bench, plan: Mapping[str, Any]) -> float:
    """Of the real trainer. Each step waits for the GPU once, so the clock cannot run ahead of it."""
    settling, timed = (1, 1) if bench.rehearsal else (SETTLING_STEPS, TIMED_STEPS)
    ends = []

    def step_ended(step: int) -> None:
        ends.append(time.perf_counter())
        if step == settling + timed:
            raise PausedError

    with TemporaryDirectory(dir=bench.folder) as scratch, suppress(PausedError), listening(step_ended):
        train_dense(Path(scratch), device=bench.device, **{**plan, "steps": 1000})
    return (ends[-1] - ends[-1 - timed]) / timed
