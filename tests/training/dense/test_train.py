import math

import pytest
import torch

from routebench_dataset.errors import InputError
from routebench_dataset.models.dense.encoding import NO_LABEL, PADDING
from routebench_dataset.training.dense.settings import dense_runtime, dense_settings
from routebench_dataset.training.dense.trainer import DenseTrainer, EpisodeFeed, Objective, new_model
from routebench_dataset.training.runtime import DenseRuntime
from routebench_dataset.training.trainer import DivergedError

SMALL = {"layers": 1, "width": 16, "heads": 2, "feed_forward": 16, "steps": 7, "warmup": 1, "batch_size": 7}

THINNED = {"encoding": "tokens", "look_back": False, "row_window": True, "token_share": 0.1, "layers": 2}


def train(folder, validate=lambda _: {}, **changes):
    changes, pace = DenseRuntime.separate(changes)
    settings, runtime = dense_settings("tiny", **SMALL | changes), dense_runtime("tiny", **pace)
    model = new_model(settings, seed=0)
    log = DenseTrainer(model, settings, runtime, folder, seed=0, validate=validate).run("Training")
    return model.network.state_dict(), log


@pytest.mark.parametrize(
    "changes", [{"experts": 2}, {"encoding": "tokens", "optimizer": "adamw", "micro_batch": 4}, THINNED]
)
def test_a_killed_run_resumes_to_the_same_weights_and_log(tmp_path, changes):
    changes = changes | {"log_every": 1, "resume_every": 2}
    calls = []

    def die_at_step_five(_):
        calls.append(len(calls) + 1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return {}

    whole, whole_log = train(tmp_path / "whole", **changes)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "killed", die_at_step_five, **changes)
    resumed, log = train(tmp_path / "killed", die_at_step_five, **changes)
    assert len(calls) == 5 + 3
    assert log == whole_log
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_run_does_not_go_on_in_another_precision(tmp_path):
    train(tmp_path, steps=3, resume_every=2, dtype="bfloat16")
    with pytest.raises(InputError, match="in bfloat16 up to step 2, and would go on in float32"):
        train(tmp_path, steps=3, resume_every=2, dtype="auto")
    assert (tmp_path / ".resume" / "checkpoint-2").is_dir()


@pytest.mark.parametrize("changes", [{"encoding": "tokens", "loss": "all"}, THINNED])
def test_a_step_is_the_same_however_unevenly_it_is_split(tmp_path, changes):
    changes = changes | {"steps": 3, "log_every": 1}
    (_, whole), (_, split) = (train(tmp_path / str(size), micro_batch=size, **changes) for size in (7, 3))
    for key in ("loss", "grad_norm"):
        assert [entry[key] for entry in split] == pytest.approx([entry[key] for entry in whole], rel=1e-4)


@pytest.mark.parametrize(("encoding", "classes"), [("tokens", 30_044), ("rows", 481)])
def test_the_widest_model_starts_near_a_uniform_guess(encoding, classes):
    settings = dense_settings("612m", encoding=encoding, layers=1, feed_forward=16, batch_size=2, shots=[8])
    model = new_model(settings, seed=0)
    with torch.no_grad():
        loss = Objective(model.network, 0)(**EpisodeFeed(model, settings, 0, 1)([{"part": 0}]))
    assert loss < 2 * math.log(classes)


def test_training_lowers_the_loss_and_logs_the_last_step(tmp_path):
    _, log = train(tmp_path, steps=70, log_every=30, batch_size=30, layers=2, width=32)
    assert [entry["step"] for entry in log] == [30, 60, 70]
    assert log[-1]["loss"] < log[0]["loss"] - 0.2


@pytest.mark.parametrize(
    "changes", [{}, {"encoding": "tokens"}, THINNED, {"encoding": "tokens", "loss": "all", "experts": 2}]
)
def test_every_parameter_gets_a_gradient_in_bfloat16_too(changes):
    """Distributed training hangs on one that does not. A top-1 router must learn from the answers."""
    settings = dense_settings("tiny", **SMALL | changes)
    model = new_model(settings, seed=0)
    inputs = EpisodeFeed(model, settings, seed=0, parts=1)([{"part": 0}])
    objective = Objective(model.network, balance_weight=0)
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective(**inputs)
    loss.backward()
    assert loss.item() == pytest.approx(objective(**inputs).item(), rel=0.01)
    assert all(parameter.grad.abs().max() > 0 for parameter in objective.parameters())
    if settings.loss == "all":
        assert torch.equal(inputs["labels"] != NO_LABEL, inputs["batch"].segments != PADDING)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoding": "tokens", "shots": [16, 128]}, "set context to 1,1"),
        ({"encoding": "tokens", "renderings": ["prose"], "context": 200}, "Nothing is truncated"),
        ({"context": 16}, "set context to 17"),
        ({"generator": {"normalise": False, "noise": 10.0}}, "beyond the model's range"),
    ],
)
def test_episodes_that_do_not_fit_are_refused_before_training(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **changes)
    assert not list(tmp_path.iterdir())


def test_a_run_that_diverges_stops(tmp_path):
    with pytest.raises(DivergedError):
        train(tmp_path, learning_rate=1e30, log_every=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"row_window": False}, "token_share needs row_window"),
        ({"layers": 1}, "two layers"),
        ({"loss": "all"}, "loss on y"),
        ({"renderings": ["numeric", "prose"]}, "a row of prose is longer"),
        ({"experts": 2}, "neither look_back nor experts"),
        ({"encoding": "rows", "row_window": True}, "need the tokens encoding"),
    ],
)
def test_settings_that_a_row_window_cannot_serve_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        dense_settings("nano", **changes)
