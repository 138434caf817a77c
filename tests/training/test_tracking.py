"""`report_to` against a real TensorBoard, and the scores of checkpoints."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from routebench_dataset import InputError, evaluate_rules, train_dense, train_lora
from routebench_dataset.release import read_manifest
from routebench_dataset.training import runtime
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.run import complete
from tests.training.dense.test_train import SMALL

RECIPE = {"model": "builtin:pocket", "categories": 1, "docs": 2, "seeds": [1, 2], "checkpoint_seeds": [1]}
TRAINING = {"steps": 4, "batch_size": 2, "rank": 2, "learning_rate": 0.05, "checkpoints": 2}


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: {point.step: pytest.approx(point.value) for point in events.Scalars(tag)}
        for tag in events.Tags()["scalars"]
    }


def plan(training=(), **scoring):
    tables = {"training": TRAINING | dict(training), "scoring": {"conditions": ["cloze"]} | scoring}
    return LoraRecipe.model_validate(RECIPE | tables).runs()


def test_tensorboard_gets_the_loss_and_the_scores_of_each_checkpoint(tmp_path, cli):
    command = ["train", "lora", "--model", "builtin:pocket", "--out", tmp_path, "--categories", 2]
    command += ["--steps", 20, "--batch-size", 2, "--learning-rate", 1e-3, "--condition", "cloze"]
    assert "no checkpoints to score" in cli(*command, "--score-checkpoints").err
    command += ["--checkpoints", 2, "--score-checkpoints"]
    result = cli(*command, "--report-to", "tensorboard", "--json").json()
    assert "Scores by step" in cli(*command).out

    curve = {point["step"]: point["summary"]["cloze"] for point in result["checkpoint_scores"]}
    for step, name in ((0, "initial"), (10, "checkpoint-10"), (20, "final_model")):
        asked = evaluate_rules(tmp_path / name, conditions=["cloze"])
        assert curve[step] == asked["cloze"]["selectivity"]
    assert curve[0] < curve[20]

    shown = scalars(tmp_path / ".tensorboard")
    steps = map(json.loads, (tmp_path / "steps.jsonl").read_text().splitlines())
    assert shown["train/loss"] == {step["step"]: step["loss"] for step in steps}
    assert shown["eval/cloze"] == curve
    assert shown["test/perplexity_ratio"] == {20: result["summary"]["perplexity_ratio"]}
    assert not any("tfevents" in name for name in read_manifest(tmp_path).files)


def test_tensorboard_gets_a_dense_runs_curve_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "boards"))
    settings = SMALL | {"configs": ["four_way_tiny"], "steps": 2, "log_every": 1, "test_rows": 120}
    result = train_dense(tmp_path / "run", report_to="tensorboard", **settings)
    shown = scalars(tmp_path / "boards" / f"{result['name']}-{result['key'][:8]}")
    assert shown["train/loss"] == {point["step"]: point["loss"] for point in result["curve"]}
    assert shown["eval/four_way_tiny/nrmse"][2] == result["curve"][1]["validation"]["four_way_tiny"]["nrmse"]
    assert shown["test/nrmse"] == {2: result["summary"]["nrmse"]}


def test_only_the_runs_that_score_checkpoints_change_their_keys():
    plain, scored = plan(), plan({"report_to": "tensorboard"}, checkpoints=True)
    assert [old.key == new.key for old, new in zip(plain, scored, strict=True)] == [False, True]
    assert len({run.cell_key for run in plain + scored}) == 1


@pytest.mark.parametrize(
    ("training", "scoring", "message"),
    [({"checkpoints": 0}, {}, "keeps none"), ({}, {"conditions": []}, "asked no questions")],
)
def test_scoring_checkpoints_to_no_effect_is_refused(training, scoring, message):
    with pytest.raises(InputError, match=message):
        plan(training, checkpoints=True, **scoring)


def test_a_tracker_that_is_missing_or_unknown_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install wandb"):
        complete(plan({"report_to": ["wandb"]})[0], tmp_path / "run")
    with pytest.raises(InputError, match=r"report_to.*'tensorboard', 'trackio' or 'wandb'"):
        train_lora("builtin:pocket", tmp_path / "run", report_to="mlflow")
    assert not (tmp_path / "run").exists()
