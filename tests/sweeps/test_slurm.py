"""What submitit writes for sbatch. train/rehearse_slurm.py puts the same to a real Slurm."""

import pytest
from submitit import AutoExecutor, SlurmExecutor

from routebench_dataset import InputError, sweep
from routebench_dataset.sweeps.slurm import asks_for_gpu, parameters
from tests.sweeps.sweeps import write_recipe

CORES = "--cpus-per-task=4"


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ({}, {CORES, "--gpus-per-node=1"}),
        ({"gpus_per_node": 0}, {CORES}),
        ({"slurm_gres": "gpu:a100:1"}, {CORES, "--gres=gpu:a100:1"}),
        ({"slurm_gres": "gpu:a100:1", "gpus_per_node": 1}, {CORES, "--gres=gpu:a100:1"}),
        ({"slurm_gres": "scratch:9"}, {CORES, "--gres=scratch:9", "--gpus-per-node=1"}),
        ({"slurm_additional_parameters": {"gres": "gpu:a100:1"}}, {CORES, "--gres=gpu:a100:1"}),
        ({"slurm_additional_parameters": {"gpus": "a100:1"}}, {CORES, "--gpus=a100:1"}),
        ({"slurm_gpus_per_task": 1, "slurm_cpus_per_gpu": 8}, {"--gpus-per-task=1", "--cpus-per-gpu=8"}),
    ],
)
def test_nothing_is_asked_for_in_two_ways(tmp_path, monkeypatch, options, requests):
    monkeypatch.setattr(SlurmExecutor, "affinity", classmethod(lambda _: 2))
    executor = AutoExecutor(tmp_path, cluster="slurm")
    executor.update_parameters(**parameters(options))
    words = executor._executor._make_submission_file_text("true", "").split()
    assert {word for word in words if word.startswith(("--gpus", "--gres", "--cpus"))} == requests
    assert asks_for_gpu(options) == (requests != {CORES})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"slurm_partiton": "gpu"}, "slurm_partiton"), ({"timeout_min": "1h"}, "timeout_min")],
)
def test_a_bad_key_is_refused_before_anything_is_made(tmp_path, hub, options, message):
    with pytest.raises(InputError, match=message):
        sweep(write_recipe(tmp_path), tmp_path / "out", slurm=options, push="org/archive")
    assert ((tmp_path / "out").exists(), hub.repos) == (False, {})
