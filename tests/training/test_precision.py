import pytest
import torch
from accelerate.state import PartialState
from accelerate.utils import DynamoBackend, TorchDynamoPlugin
from trl import SFTTrainer

from routebench_dataset.training.runtime import Runtime
from routebench_dataset.training.trainer import ResumableTrainer, process_device, trainer_config
from tests.tiny import tiny
from tests.training.lora.test_train import train


def test_accelerates_environment_does_not_change_a_runs_precision(tmp_path, monkeypatch, capsys):
    plain = train(tiny("llama"), tmp_path / "plain", steps=2)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert train(tiny("llama"), tmp_path / "asked", steps=2) == plain
    assert "bf16, is not used" in capsys.readouterr().err


@pytest.mark.parametrize("asked", ["no", "fp16"])
def test_bfloat16_stays_bfloat16(tmp_path, monkeypatch, asked):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", asked)
    assert trainer_config(tmp_path, Runtime(), bf16=True).mixed_precision == "bf16"


def test_float32_is_not_compiled_since_that_turns_tf32_on(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "inductor")
    backend = trainer_config(tmp_path, Runtime()).torch_compile_backend
    assert TorchDynamoPlugin(backend=backend).backend == DynamoBackend.NO


def test_a_runs_device_does_not_depend_on_the_run_before_it(monkeypatch):
    gpu = torch.device("meta")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: gpu)
    monkeypatch.setattr(PartialState, "default_device", gpu)
    assert [process_device(name) for name in ("cpu", "auto", "cpu")] == ["cpu", "meta", "cpu"]


def test_training_sends_no_telemetry_where_a_stock_trainer_would(tmp_path, monkeypatch):
    sent, trainers = [], []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **report: sent.append(report))
    monkeypatch.setattr(ResumableTrainer, "finish", lambda self: trainers.append(self))
    train(tiny("llama"), tmp_path, steps=1)
    assert not sent
    SFTTrainer._send_telemetry(*trainers)
    assert sent
