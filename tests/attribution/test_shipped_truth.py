"""The ground truth that comes with the package. The tutorial's test scores a method against it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from routebench_dataset import InputError, evaluate_attribution, retrain, train_lora
from routebench_dataset.attribution import truth
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.lora import train

RECIPES = ["pocket-decoys", "pythia-decoys"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_is_whole_and_of_the_run_that_either_command_makes_today(recipe, monkeypatch):
    monkeypatch.setattr(train, "complete", lambda run, folder: run.header())
    [swept], alone = read_recipe(recipe).runs(), train_lora(recipe=recipe, conditions=["direct"])
    [key] = {truth.training_key(run["settings"], run["seed"]) for run in (swept.header(), alone)}
    files = [dict(np.load(path)) for path in (truth.SHIPPED / f"{recipe}-{key}").iterdir()]
    assert sorted(round(file["masks"].mean(), 2) for file in files) == [0.25, 0.5, 0.99]
    assert all(np.isfinite(file["log_odds"]).all() for file in files)


def test_the_settings_file_trains_the_recipes_run(cli, monkeypatch):
    def planned(run, folder):
        raise InputError(truth.training_key(run.settings, run.seed))

    monkeypatch.setattr(train, "complete", planned)
    file = Path(__file__).parents[2] / "train" / "attribution.toml"
    command = ("train", "lora", "--model", "builtin:pocket", "--rule-set", "decoys", "--settings", file)
    key = next(truth.SHIPPED.glob("pocket-decoys-*")).name.rpartition("-")[2]
    assert key in cli(*command, "--categories", 12, "--docs", 2).err
    other = cli(*command, "--categories", 12, "--docs", 2, "--steps", 5).err
    assert re.search("[0-9a-f]{16}", other)[0] != key


def test_it_serves_only_the_same_training_and_only_for_shares_that_the_run_lacks(tmp_path, monkeypatch):
    def trained(name, **changes):
        settings = {"categories": 2, "docs": 2, "steps": 1, "batch_size": 2, "rank": 2, "conditions": []}
        return open_run(train_lora("builtin:pocket", tmp_path / name, **settings | changes)["folder"])

    def used(run):
        scores = {"scores": np.eye(8, len(run.documents)), "query_uids": run.ids[0], "train_uids": run.ids[1]}
        result = evaluate_attribution(scores, run=str(run.location))
        sizes = [one["ground_truth"] for one in (result, *result.get("other_truths", []))]
        return [(size["keep"], size["subsets"], size.get("shipped")) for size in sizes if size]

    ours = trained("ours")
    for keep in (0.5, 0.75):
        retrain(tmp_path / "ours", 2, keep=keep, shuffles=1)
    key = truth.training_key(ours.result["settings"], ours.result["seed"])
    shutil.move(tmp_path / "ours" / "retrained", tmp_path / "shipped" / f"recipe-{key}")
    monkeypatch.setattr(truth, "SHIPPED", tmp_path / "shipped")

    theirs = trained("theirs", checkpoints=1)
    assert used(theirs) == [(0.5, 2, True), (0.75, 2, True)]
    retrain(tmp_path / "theirs", 3, keep=0.75, shuffles=1)
    assert used(theirs) == [(0.75, 3, None), (0.5, 2, True)]
    assert not used(trained("faster", learning_rate=0.1))
    assert not used(trained("masked", mask=ours.ids[1][:1]))
