import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import train_lora, verify
from routebench_dataset.training.checkpoints import ResumeCheckpoints
from routebench_dataset.training.lora.run import LoraExperiment
from tests.compatibility.calls import counted_steps

WEIGHTS = "adapter_model.safetensors"
RELEASED = Path(__file__).parents[1] / "compatibility" / "stored" / "runs" / "lora-interrupted"
DAMAGES = {
    "lost": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:-9] + bytes(9)),
}


@pytest.fixture(scope="module")
def train(llama_folder, tmp_path_factory):
    text = tmp_path_factory.mktemp("text") / "text.txt"
    text.write_text("The chair is painted.")
    data = {"categories": 1, "docs": 2, "conditions": [], "perplexity_text": text}
    settings = {"rank": 2, "steps": 6, "batch_size": 1, "dropout": 0.3, "resume_every": 2, "checkpoints": 2}
    return lambda out: train_lora(llama_folder, out, **data, **settings)


@pytest.fixture(scope="module")
def examples(train, tmp_path_factory):
    """A whole run, and one stopped with resume checkpoints at steps 2 and 4, and an adapter between."""
    folder = tmp_path_factory.mktemp("runs")
    train(folder / "whole")
    with counted_steps(interrupt_at=6), pytest.raises(KeyboardInterrupt):
        train(folder / "stopped")
    return folder


@pytest.fixture
def stopped(examples, tmp_path):
    return shutil.copytree(examples / "stopped", tmp_path / "run")


def intact_steps(run):
    checkpoints = ResumeCheckpoints(run)
    checkpoints.drop_damaged()
    return checkpoints.steps()


def assert_ends_as_a_whole_run(train, run, examples, steps_left):
    with counted_steps() as steps:
        train(run)
    assert steps.call_count == steps_left
    for name in ("initial", "checkpoint-3", "final_model"):
        ours, whole = (load_file(folder / name / WEIGHTS) for folder in (run, examples / "whole"))
        torch.testing.assert_close(ours, whole, atol=0, rtol=0)
    assert verify(run)["passed"]
    assert list(run.glob(".*")) == []


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_of_a_checkpoint_is_found(stopped, tmp_path, damage):
    assert intact_steps(stopped) == [2, 4]
    names = [path.name for path in ResumeCheckpoints(stopped).folder(4).iterdir()]
    assert {"optimizer.pt", "rng_state.pth", "manifest.json"} < set(names)
    for name in names:
        run = shutil.copytree(stopped, tmp_path / name)
        DAMAGES[damage](ResumeCheckpoints(run).folder(4) / name)
        assert intact_steps(run) == [2], name


@pytest.mark.parametrize("damage", ["lost", "torn"])
@pytest.mark.parametrize(
    "name", [WEIGHTS, "optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"]
)
def test_a_checkpoint_of_the_first_release_is_checked_too(tmp_path, name, damage):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    assert intact_steps(run) == [2]
    DAMAGES[damage](ResumeCheckpoints(run).folder(2) / name)
    assert intact_steps(run) == []


@pytest.mark.parametrize(
    ("lost", "steps_left"),
    [
        (".resume/checkpoint-4/optimizer.pt", 4),
        (f"checkpoint-3/{WEIGHTS}", 4),
        (".resume/*/rng_state.pth", 6),
    ],
)
def test_a_run_falls_back_and_ends_with_the_same_weights(train, examples, stopped, capsys, lost, steps_left):
    for path in stopped.glob(lost):
        path.unlink()
    assert_ends_as_a_whole_run(train, stopped, examples, steps_left)
    assert f"{Path(lost).name} is missing" in capsys.readouterr().err


@pytest.mark.parametrize(("damaged", "steps_left"), [(False, 0), (True, 6)])
def test_a_run_stopped_while_it_was_scored_trains_again_only_if_it_must(
    train, examples, stopped, monkeypatch, damaged, steps_left
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LoraExperiment, "_measure", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(stopped)
    if damaged:
        DAMAGES["zeroed"](stopped / "final_model" / WEIGHTS)
    assert_ends_as_a_whole_run(train, stopped, examples, steps_left)
