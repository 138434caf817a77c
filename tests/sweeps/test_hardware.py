import pytest
import torch

from routebench_dataset import InputError, sweep
from routebench_dataset.sweeps import launch
from routebench_dataset.sweeps import launch as hardware
from tests.sweeps.sweeps import stamps, write_recipe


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
    assert [own["OMP_NUM_THREADS"] for own in launch.worker_environments(2)] == [share, share]


def test_a_lone_worker_keeps_to_its_cores_unless_the_user_has_set_the_threads(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(hardware, "usable_cores", lambda: 4)
    hardware.claim_hardware()
    monkeypatch.delenv("OMP_NUM_THREADS")
    hardware.claim_hardware()
    assert chosen == [4]
