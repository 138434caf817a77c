import json
import os
import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest
from submitit.core.utils import UncompletedJobError

from routebench_dataset import InputError, build, sweep
from routebench_dataset.sweeps import status
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.results import SweepStatus
from routebench_dataset.sweeps.worker import Workers
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.run import LISTENERS, PlannedRun
from tests.sweeps.sweeps import stamps, write_recipe
from tests.test_result_types import fits
from tests.tiny import save_tiny

SMALL = PlannedRun("small", "dense", {"size": 1}, 0, {}, 100, 1, tokens=1000, bytes=4, work=print)
LARGE = replace(SMALL, name="large", cell={"size": 3}, bytes=12)


@pytest.fixture
def folder(tmp_path):
    folder = SweepFolder(tmp_path / "out")
    folder.start([SMALL, LARGE])
    return folder


@pytest.fixture
def take_steps(monkeypatch):
    """Announces steps of 10 s each, on a made-up clock."""
    clock = SimpleNamespace(now=0.0)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(status, "time", clock)

    def take(steps):
        for step in steps:
            clock.now += 10
            for listener in LISTENERS.get():
                listener.on_step(step)

    return take


def test_a_running_run_has_a_place_a_step_and_a_time_left(folder, take_steps, monkeypatch, cli):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "7")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    with status.recording(folder, SMALL):
        assert sweep(out=folder.path, table=True)["time_left"] is None
        take_steps(range(1, 41))
        found = sweep(out=folder.path, table=True)
        printed = cli("sweep", "--out", folder.path, "--status").out
    (run,) = found["running"]
    assert (run["name"], run["step"], run["place"]["process"], found["waiting"]) == (
        "small",
        40,
        os.getpid(),
        1,
    )
    seconds = 60 * 10 + 100 * 30
    assert found["time_left"] == {"worker_seconds": seconds, "seconds": seconds, "includes_scoring": False}
    assert all(text in printed for text in ("job 7_3", "40 of 100", "about 60 min, not counting scoring"))
    assert fits(found, SweepStatus)


def test_a_time_limit_stops_a_run_and_does_not_fail_it(folder, take_steps):
    def work():
        with status.recording(folder, LARGE):
            take_steps(range(1, 11))
            raise UncompletedJobError

    with pytest.raises(UncompletedJobError):
        work()
    found = sweep(out=folder.path, table=True)
    (run,) = found["stopped"]
    assert (run["step"], run["cause"], found["running"], found["failed"]) == (
        10,
        "Slurm's time limit",
        [],
        [],
    )
    assert found["time_left"]["worker_seconds"] == pytest.approx(90 * 10 + 100 * 10 / 3, abs=0.1)
    assert found["time_left"]["seconds"] is None


def test_a_record_without_a_living_worker_is_of_a_killed_one(folder, take_steps):
    path = folder.attempt_path("small")
    with status.recording(folder, SMALL):
        take_steps([1, 2])
        left_by_a_kill = path.read_text()
    path.write_text(left_by_a_kill)
    assert sweep(out=folder.path, table=True)["stopped"][0]["cause"] == status.KILLED
    path.write_text(left_by_a_kill[:20])
    assert sweep(out=folder.path, table=True)["waiting"] == 2


@pytest.fixture
def queue(monkeypatch):
    """Starts a sweep, and returns a worker that has not begun, as it would come out of Slurm's queue."""

    def start(*arguments, **options):
        sent = []
        monkeypatch.setattr(Workers, "run", lambda _, work, *__: sent.append(pickle.dumps(work)))
        sweep(*arguments, **options)
        return lambda: pickle.loads(sent[0])(False)

    return start


def test_a_worker_that_gives_up_at_once_is_shown_until_the_next_start(queue, tmp_path, cli):
    out = tmp_path / "out"
    work = queue(write_recipe(tmp_path), out)
    queue(write_recipe(tmp_path, rank=3), out)
    with pytest.raises(InputError):
        work()
    assert "has changed since the sweep began" in cli("sweep", "--out", out, "--status").out
    queue(write_recipe(tmp_path), out)
    assert sweep(out=out, table=True)["worker_errors"] == []


def test_a_queued_worker_refuses_a_base_model_that_was_replaced_meanwhile(queue, tmp_path):
    base, recipe = save_tiny("llama", tmp_path / "base"), write_recipe(tmp_path)
    recipe.write_text(recipe.read_text().replace('"builtin:random-qwen3.5"', json.dumps(str(base))))
    work = queue(recipe, tmp_path / "out")
    (base / "config.json").write_text((base / "config.json").read_text().replace("silu", "relu"))
    with pytest.raises(InputError, match=r"base model has changed \(config.json"):
        work()


@pytest.mark.parametrize("built", ["c2_d1", "c2_d2"])
def test_a_queued_worker_refuses_other_data_or_another_perplexity_text(queue, tmp_path, built):
    data = tmp_path / "data"
    build("corpora", data, configs=[built])
    work = queue(write_recipe(tmp_path, docs=[1]), tmp_path / "out", data=data)
    (tmp_path / "text.txt").write_text("The chair is bare.")
    with pytest.raises(InputError, match=r"perplexity text has changed \(text.txt"):
        work()
    write_recipe(tmp_path)
    build("corpora", data, configs=[built], seed=5, overwrite=True)
    with pytest.raises(InputError, match=f"data has changed .*{built}"):
        work()


def test_a_queued_worker_plans_nothing_and_outlasts_a_recipe_and_data_that_grow(queue, tmp_path, monkeypatch):
    data, out = tmp_path / "data", tmp_path / "out"
    build("corpora", data, configs=["c2_d1"])
    work = queue(write_recipe(tmp_path, docs=[1], seeds=[1]), out, data=data)
    build("corpora", data, configs=["c2_d2"])
    queue(write_recipe(tmp_path), out, data=data)
    monkeypatch.setattr(LoraRecipe, "experiments", lambda *_: pytest.fail("planned again"))
    work()
    assert stamps(out).keys() == {"c2_d1_s1"}


def test_the_next_run_goes_to_the_first_worker_that_is_free():
    assert status.last_to_end(busy=[50, 10], waiting=[30, 30]) == 70
    assert status.last_to_end(busy=[500, 10], waiting=[30, 30]) == 500
