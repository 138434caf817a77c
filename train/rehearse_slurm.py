"""Run sweeps on a real Slurm of one node: an array, a cancelled task, a time limit and a typed GPU.

python train/rehearse_slurm.py

It needs Slurm and munge, but no cluster, GPU or network.
"""

import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from one_node_slurm import ask, one_node_slurm, wait_for, wait_until_empty

from routebench_dataset import sweep, verify

RESUME_EVERY = 20
CPU_TASK = {"gpus_per_node": 0, "cpus_per_task": 1, "timeout_min": 30}
RECIPE = """
model = "builtin:pocket"
categories = 2
docs = 2
seeds = {seeds}
training = {{rank = 4, batch_size = 1, steps = {steps}, resume_every = {resume_every}}}
scoring = {{conditions = ["cloze"]}}
"""


class Sweep:
    def __init__(self, folder: Path, *, seeds: list[int], steps: int) -> None:
        self.out, self.recipe = folder, folder.with_suffix(".toml")
        self.recipe.write_text(RECIPE.format(seeds=seeds, steps=steps, resume_every=RESUME_EVERY))

    def start(self, slurm: dict[str, Any], **options: Any) -> Any:
        return sweep(self.recipe, self.out, slurm=slurm, **options)

    def status(self) -> Any:
        return sweep(out=self.out, table=True)

    def running_past_a_checkpoint(self) -> Any:
        return next((run for run in self.status()["running"] if run["step"] > RESUME_EVERY), None)


def expect(claim: str, holds: object, seen: object) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{seen}")
    print(f"ok: {claim}", flush=True)


def array_with_a_cancelled_task(folder: Path) -> None:
    runs = Sweep(folder / "array", seeds=[1, 2], steps=1000)
    jobs = runs.start(CPU_TASK, workers=2)["submitted"]
    wait_for("both tasks to take a run", lambda: len(runs.status()["running"]) == 2)
    status = runs.status()
    places = {run["place"]["slurm_job"] for run in status["running"]}
    expect("each task of an array takes another run", places == set(jobs), status)

    doomed = wait_for("a checkpoint", runs.running_past_a_checkpoint)
    ask("scancel", doomed["place"]["slurm_job"])
    stopped = wait_for("the task to end", lambda: runs.status()["stopped"])
    expect("a cancelled task's run is shown as stopped", stopped[0]["name"] == doomed["name"], stopped)

    wait_until_empty()
    status = runs.status()
    expect(
        "the other task finishes both runs", status["finished"] == 2 and verify(runs.out)["passed"], status
    )


def time_limit(folder: Path) -> None:
    runs = Sweep(folder / "limit", seeds=[1], steps=100_000)
    # submitit takes an early warning for a preemption, unless the task asked for ten minutes or less.
    (job,) = runs.start(CPU_TASK | {"timeout_min": 10})["submitted"]
    wait_for("a checkpoint", runs.running_past_a_checkpoint)
    # Slurm warns a task 90 s ahead, so this limit is due at once, however long the start took.
    minutes = int(ask("squeue", "--noheader", "--format=%M", f"--jobs={job}").partition(":")[0]) + 2
    ask("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}")
    wait_until_empty()
    status = runs.status()
    causes = [run["cause"] for run in status["stopped"]]
    expect("the time limit stops a run, and does not fail it", causes == ["Slurm's time limit"], status)

    last = status["stopped"][0]["step"]
    runs.start(CPU_TASK)
    resumed = wait_for("a step", lambda: [run for run in runs.status()["running"] if run["step"] != last])
    expect(
        "a new task goes on from the last checkpoint",
        resumed[0]["step"] > last - 2 * RESUME_EVERY > 0,
        resumed,
    )


def typed_gpu(folder: Path) -> None:
    runs = Sweep(folder / "gpu", seeds=[1], steps=2)
    typed = {"slurm_gres": "gpu:a100:1", "cpus_per_task": 1}
    for claim, slurm, passes in (
        ("the preflight finds that Slurm takes a typed gres", typed, True),
        ("the preflight finds that Slurm lacks a partition", typed | {"slurm_partition": "absent"}, False),
    ):
        check = runs.start(slurm, check=True)
        expect(claim, check["passed"] == passes, check)

    runs.start(typed)
    wait_until_empty()
    status = runs.status()
    if torch.cuda.is_available():
        expect("a task with a typed gres trains", status["finished"] == 1, status)
    else:
        refused = any("given a GPU" in run["cause"] for run in status["stopped"])
        expect("a task whose GPU does not work refuses the CPU", refused and not status["finished"], status)


def main() -> None:
    folder = Path(mkdtemp(prefix="routebench-slurm-"))
    folder.chmod(0o711)  # munged insists that anyone can reach its socket
    print(f"Working in {folder}, which is kept if anything fails.", flush=True)
    with one_node_slurm(folder):
        print(ask("sinfo", "--version"), flush=True)
        for scene in (typed_gpu, array_with_a_cancelled_task, time_limit):
            scene(folder)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
