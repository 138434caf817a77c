import json
import statistics
import subprocess
import sys

import pytest
import torch

from routebench_dataset import InputError, build, sweep, train_lora, verify
from routebench_dataset.models.hf import pretrained
from routebench_dataset.sweeps import worker
from routebench_dataset.sweeps.job import SweepJob
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.lora import train
from tests.sweeps.sweeps import stamps, wait_for, write_recipe


@pytest.mark.parametrize("recipe", ["paper", "smoke"])
def test_the_whole_grid_is_planned_offline(recipe, cli, tmp_path, hub):
    hub.fault = lambda method, path: pytest.fail(f"asked the Hub for {path}")
    plan = cli("sweep", "--recipe", recipe, "--out", tmp_path / "out", "--dry-run", "--json").json()
    assert (
        len({(run["categories"], run["docs"], run["seed"]) for run in plan["runs"]})
        == len(plan["runs"])
        == 84
    )
    assert {(run["seed"], run["checkpoints"]) for run in plan["runs"]} == {
        (1001, 8),
        (1002, 8),
        (1003, 0),
        (1004, 0),
    }
    assert (plan["kind"], plan["format_version"]) == ("sweep_estimate", 1)
    assert plan["bytes"] > 0
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("vary", "count"), [("together", 12), ("alone", 5)])
def test_axes_vary_together_or_alone(tmp_path, vary, count):
    recipe = write_recipe(tmp_path, docs=[1], seeds=[1], rates=[0.1, 0.2, 0.3])
    axes = f'vary = "{vary}"\nlayouts = ["log8", "rule_first"]\nwordings = ["fixed", "paraphrased"]'
    recipe.write_text(axes + recipe.read_text())
    names = [run["name"] for run in sweep(recipe, dry_run=True)["runs"]]
    assert (len(set(names)), names[0]) == (count, "c2_d1_log8_fixed_lr0.1_s1")
    assert "c2_d1_log8_paraphrased_lr0.1_s1" in names
    assert ("c2_d1_rule_first_fixed_lr0.2_s1" in names) == (vary == "together")


@pytest.mark.parametrize(("asked", "gpus", "workers"), [(True, [], [3]), (False, [], []), (True, "01", [2])])
def test_a_recipe_may_ask_for_a_worker_on_each_core(tmp_path, monkeypatch, asked, gpus, workers):
    started, recipe = [], write_recipe(tmp_path)
    recipe.write_text(f"one_worker_per_core = {json.dumps(asked)}" + recipe.read_text())
    monkeypatch.setattr(worker, "usable_cores", lambda: 3)
    monkeypatch.setattr(worker, "visible_gpus", lambda: list(gpus))
    monkeypatch.setattr(worker, "_environments", lambda count: started.append(count) or [])
    monkeypatch.setattr(SweepJob, "work", lambda *_: None)
    sweep(recipe, tmp_path / "out")
    assert started == workers


def test_a_sweep_grows_and_repeats_nothing(tmp_path, monkeypatch, cli):
    loads, load = [], pretrained.load_pretrained
    monkeypatch.setattr(pretrained, "load_pretrained", lambda *a, **k: loads.append(a) or load(*a, **k))
    out = tmp_path / "out"
    sweep(write_recipe(tmp_path, seeds=[1]), out)
    first = stamps(out)
    assert (len(first), len(loads)) == (2, 1)

    recipe = write_recipe(tmp_path)
    assert "1/2" in cli("sweep", "--recipe", recipe, "--out", out, "--table").out
    cell = sweep(recipe, out)["cells"][0]
    assert first.items() < stamps(out).items()
    rows = [json.loads(line) for line in (out / "sweep_results.jsonl").read_text().splitlines()]
    ratios = [row["summary"]["perplexity_ratio"] for row in rows if row["cell"]["docs"] == 1]
    assert cell["figures"]["perplexity_ratio"] == {
        "mean": statistics.fmean(ratios),
        "sd": statistics.stdev(ratios),
        "seeds": 2,
    }
    assert sweep(out=out, table=True)["finished"] == 4
    estimate = sweep(recipe, dry_run=True)["bytes"]
    assert estimate == pytest.approx(sum(path.stat().st_size for path in out.rglob("*.safetensors")), rel=0.1)

    grown = sweep(write_recipe(tmp_path, rates=[0.01, 0.02]), out, table=True)
    assert (grown["finished"], grown["planned"]) == (4, 8)
    for change, message in (({"rank": 3}, "other settings"), ({"docs": [3]}, "which this recipe lacks")):
        with pytest.raises(InputError, match=message):
            sweep(write_recipe(tmp_path, **change), out)


def test_one_failed_run_does_not_stop_the_others(tmp_path, cli):
    recipe = write_recipe(tmp_path, docs=[1], seeds=[1], rates=[1e30, 0.01])
    done = cli("sweep", "--recipe", recipe, "--out", tmp_path / "out", "--json")
    (failure,) = done.json()["failed"]
    assert (done.status, done.json()["finished"], failure["name"]) == (1, 1, "c2_d1_lr1e+30_s1")
    assert done.json()["kind"] == "sweep_status"
    assert "nan" in failure["error"]
    assert cli("sweep", "--recipe", recipe, "--out", tmp_path / "out", "--only", "*lr0.01*").status == 0


def test_a_worker_that_cannot_load_the_model_fails_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(
        pretrained, "load_pretrained", lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8)
    )
    with pytest.raises(InputError, match="allocate memory"):
        sweep(write_recipe(tmp_path), tmp_path / "out")
    status = sweep(out=tmp_path / "out", table=True)
    assert status["failed"] == []
    assert "allocate memory" in status["stopped"][0]["cause"]


def test_a_killed_workers_run_is_taken_up_and_no_run_is_shared(tmp_path, capfd):
    recipe, out = write_recipe(tmp_path, docs=[1, 2, 3]), tmp_path / "out"
    with subprocess.Popen(
        [sys.executable, "-m", "routebench_dataset", "sweep", "--recipe", recipe, "--out", out]
    ) as doomed:
        wait_for(lambda: (out / "c2_d1_s2" / "initial").exists() or doomed.poll() is not None)
        doomed.kill()
    finished = stamps(out)
    assert sweep(out=out, table=True)["running"] == []
    capfd.readouterr()
    assert sweep(recipe, out, workers=2)["finished"] == 6
    assert finished != {}
    assert finished.items() < stamps(out).items()
    started = [line.split()[1] for line in capfd.readouterr().err.splitlines() if line.startswith("Starting")]
    assert sorted(started) == sorted(stamps(out).keys() - finished.keys())
    assert verify(out)["passed"]


def test_an_array_runs_through_submitit(tmp_path):
    recipe, out = write_recipe(tmp_path), tmp_path / "out"
    submitted = sweep(recipe, out, only=["c2_d1_*"], workers=1, slurm={"cluster": "local", "timeout_min": 10})
    wait_for(lambda: list(out.glob(".slurm/*_result.pkl")))
    assert (len(submitted["submitted"]), sweep(recipe, out, table=True)["finished"]) == (1, 2)


def test_settings_change_from_a_number_of_categories_on(tmp_path, monkeypatch):
    recipe = tmp_path / "tuned.toml"
    recipe.write_text(
        'model = "builtin:pocket"\ncategories = [2, 3, 4, 5]\ndocs = 1\nseeds = 1001\n'
        "from_categories.5 = {learning_rate = 0.1, weight_decay = 0}\n"
        "from_categories.3 = {learning_rate = 0.2, weight_decay = 1}\n"
        "training = {learning_rate = 0.3, weight_decay = 2}\n"
    )
    runs = read_recipe(recipe).runs()
    used = [(run.cell["learning_rate"], run.settings["training"]["weight_decay"]) for run in runs]
    assert used == [(0.3, 2), (0.2, 1), (0.2, 1), (0.1, 0)]
    monkeypatch.setattr(train, "complete", lambda run, folder: run.settings["training"])
    assert train_lora(recipe=recipe, categories=4).items() >= runs[2].settings["training"].items()
    assert train_lora(recipe=recipe)["learning_rate"] == 0.1
    assert train_lora(recipe=recipe, learning_rate=0.5)["learning_rate"] == 0.5
    recipe.write_text("learning_rates = 0.1\n" + recipe.read_text())
    with pytest.raises(InputError, match="both learning_rates and from_categories"):
        sweep(recipe, dry_run=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"docs": [1, 1]}, "listed twice"),
        ({"seeds": [2]}, "not among its seeds"),
        ({"rank": "2\nrnak = 1"}, "training.rnak: no such setting"),
        ({"rank": "2\naccumulation = 0"}, "training.accumulation: Input should be greater"),
        ({"rank": "2\ntrust_remote_code = true"}, "training.trust_remote_code: no such setting"),
    ],
)
def test_a_bad_recipe_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        sweep(write_recipe(tmp_path, **change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_takes_some_runs_and_leaves_the_plan_whole(tmp_path, cli):
    recipe, out = write_recipe(tmp_path), tmp_path / "out"
    planned = cli("sweep", "--recipe", recipe, "--only", "*_s2", "--only", "c2_d1_s1", "--dry-run", "--json")
    assert [run["name"] for run in planned.json()["runs"]] == ["c2_d1_s1", "c2_d1_s2", "c2_d2_s2"]
    with pytest.raises(InputError, match="No run is named like 'c2_d1'"):
        sweep(recipe, out, only=["c2_d1_s1", "c2_d1"])
    assert not out.exists()

    sweep(recipe, out, only=["c2_d2_s2"])
    status = sweep(recipe, out, only="c2_d1_s2")
    assert stamps(out).keys() == {"c2_d1_s2", "c2_d2_s2"}
    assert (status["finished"], status["waiting"], status["planned"]) == (2, 2, 4)
    assert sweep(out=out, table=True, only=["c2_d2_*"])["planned"] == 2


def test_report_to_reaches_each_run_and_is_checked_first(tmp_path, monkeypatch):
    recipe, out, asked = write_recipe(tmp_path, docs=[1]), tmp_path / "out", []
    with pytest.raises(InputError, match="Unknown tracker"):
        sweep(recipe, out, report_to=["wnadb"])
    assert not out.exists()
    monkeypatch.setattr("routebench_dataset.sweeps.job.check_trackers", lambda _: None)
    monkeypatch.setattr(SweepJob, "_attempt", lambda _, run: asked.append(run))
    sweep(recipe, out, report_to="wandb")
    assert [run.report_to for run in asked] == [["wandb"]] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--table", "--workers", "2", "--push", "org/archive"], "--workers and --push have no effect"),
        (["--status", "--device", "cpu"], "--device has no effect"),
        (["--status", "--table"], "--status has no effect"),
        (["--dry-run", "--table"], "--dry-run has no effect"),
        (["--dry-run", "--push", "org/archive"], "--push has no effect"),
        (["--show-recipe"], "--out has no effect"),
        (["--public"], "--public has no effect without --push"),
        (["--free-disk"], "--free-disk has no effect without --push"),
        (["--push", ""], "not a Hub repo id"),
        (["--device", "gpu"], "Unknown device"),
    ],
)
def test_a_flag_with_no_effect_is_refused(tmp_path, cli, flags, message):
    done = cli("sweep", "--recipe", write_recipe(tmp_path), "--out", tmp_path / "out", *flags)
    assert (done.status, message in done.err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize("kind", ["lora", "dense"])
def test_a_sweep_trains_on_the_device_that_it_is_told(tmp_path, monkeypatch, kind):
    recipe, asked = write_recipe(tmp_path, docs=[1]), []
    if kind == "dense":
        recipe.write_text('kind = "dense"\n[[groups]]\nname = "a"\nsizes = ["tiny"]\nseeds = [1, 2]')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")  # which, without the flag, the sweep would insist on
    monkeypatch.setattr(worker, "visible_gpus", lambda: ["0", "1"])

    def note_device(*arguments):
        asked.append((arguments[0].runtime if kind == "lora" else arguments[2]).device)
        raise InputError("Far enough.")

    monkeypatch.setattr("routebench_dataset.training.lora.run.LoraExperiment.__call__", note_device)
    monkeypatch.setattr("routebench_dataset.training.dense.run._work", note_device)
    sweep(recipe, tmp_path / "out", device="cpu")
    assert asked == ["cpu", "cpu"]


@pytest.mark.parametrize("flag", ["--table", "--status", "--dry-run", "--show-recipe"])
def test_a_check_is_never_skipped_for_another_flag(cli, flag):
    done = cli("sweep", "--recipe", "smoke", "--check", flag)
    assert (done.status, "--check" in done.err) == (2, True)


def test_cells_of_two_layouts_are_not_swept_as_two_sizes(tmp_path):
    build("corpora", tmp_path, configs=["c2_d1"])
    build("corpora", tmp_path, configs=["c2_d2"], layout="rule_first")
    with pytest.raises(InputError, match="c2_d1 against c2_d2"):
        sweep(write_recipe(tmp_path), tmp_path / "out", data=tmp_path)


def test_a_folder_of_the_users_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a sweep of ours"):
        sweep(write_recipe(tmp_path), tmp_path)
