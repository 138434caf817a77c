"""The scripts in examples/, at a small size."""

import runpy
from pathlib import Path

import pytest

from routebench_dataset import build

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def main_of(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


def test_a_stock_trainer_teaches_the_rules():
    build("corpora", configs=["c2_d10"])
    result = main_of("sft_trainer.py")(categories=2, steps=16)
    assert result["cloze"]["selectivity"] > 0.8
    assert result["direct"]["selectivity"] > 0.8


def test_a_data_loader_improves_a_regressor():
    build("episodes", configs=["pairwise_tiny"], rows=300)
    before, after = (main_of("data_loader.py")(epochs=epochs) for epochs in (0, 6))
    assert after["rows"] == 300
    assert after["nrmse"] < 0.9 * before["nrmse"]
