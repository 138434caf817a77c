import json
import os
from functools import partial
from pathlib import Path

import pytest
import torch

from routebench_dataset import InputError, sweep
from routebench_dataset.locks import BusyError
from routebench_dataset.machine import SHORT_WAITS
from routebench_dataset.sweeps import worker
from tests.sweeps.sweeps import note_environment, stamps, wait_for, write_recipe


@pytest.mark.parametrize("given", ["CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "the driver"])
def test_a_worker_with_a_gpu_that_torch_cannot_use_trains_nothing(tmp_path, monkeypatch, given):
    monkeypatch.setattr("routebench_dataset.training.trainer.choose_device", lambda _: torch.device("cpu"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if given == "the driver":
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    else:
        monkeypatch.setenv(given, "1")
    with pytest.raises(InputError, match="given a GPU"):
        sweep(write_recipe(tmp_path), tmp_path / "out", workers=1)
    status = sweep(out=tmp_path / "out", table=True)
    assert (stamps(tmp_path / "out"), status["failed"]) == ({}, [])
    assert "given a GPU" in status["stopped"][0]["cause"]


@pytest.mark.parametrize(("usable", "granted", "share"), [(8, None, "4"), (64, "6", "3"), (1, "6", "1")])
def test_workers_share_the_cores_that_the_process_may_use(monkeypatch, usable, granted, share):
    monkeypatch.setattr("joblib.cpu_count", lambda: usable)
    monkeypatch.setattr("os.environ", {"SLURM_CPUS_PER_TASK": granted} if granted else {})
    assert [variables["OMP_NUM_THREADS"] for variables in worker._environments(2)] == [share, share]


def test_a_lone_worker_keeps_to_its_cores_unless_the_user_has_set_the_threads(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(worker, "usable_cores", lambda: 4)
    worker.claim_hardware()
    monkeypatch.delenv("OMP_NUM_THREADS")
    worker.claim_hardware()
    assert chosen == [4]


@pytest.mark.parametrize("slurm", [None, {"cluster": "local"}])
def test_workers_spin_briefly_and_the_callers_environment_stays(tmp_path, monkeypatch, slurm):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KMP_BLOCKTIME", "7")
    monkeypatch.chdir(Path(__file__).parents[2])  # where the workers find `tests`
    before = dict(os.environ)
    worker.Workers(2, slurm).run(partial(note_environment, tmp_path, os.getpid()), 2, tmp_path)
    assert os.environ == before
    wait_for(lambda: len(list(tmp_path.glob("*.json"))) == 2)
    for path in tmp_path.glob("*.json"):
        theirs = json.loads(path.read_text())
        assert (theirs["GOMP_SPINCOUNT"], theirs["KMP_BLOCKTIME"]) == (SHORT_WAITS["GOMP_SPINCOUNT"], "7")


def test_a_worker_waits_for_a_held_task_and_takes_none_twice(monkeypatch):
    monkeypatch.setattr(worker, "POLL_SECONDS", 0)
    for wait, expected in ((False, ["free"]), (True, ["free", "held"])):
        done, refusals = [], iter(range(3))

        def do(task, done=done, refusals=refusals):
            if task == "held" and next(refusals, None) is not None:
                raise BusyError
            done.append(task)

        worker.work_through(lambda: ["held", "free"], do, wait)
        assert done == expected
