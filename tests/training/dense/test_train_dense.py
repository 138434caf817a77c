import json
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
from typer.testing import CliRunner

from routebench_dataset import load_run, sweep
from routebench_dataset.cli.app import app
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.episodes import evaluate_episodes
from routebench_dataset.files import validate
from routebench_dataset.models import dense
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.dense.run import DenseRecipe, train_dense
from routebench_dataset.training.dense.settings import Ablation, dense_settings
from routebench_dataset.training.run import recipe_path
from tests.sweeps.launch import train_in_two_processes

SMALL = {"layers": 1, "width": 16, "heads": 2, "feed_forward": 16, "steps": 3, "warmup": 1, "batch_size": 6}
SMALL |= {"log_every": 2, "validation_rows": 24, "test_rows": 120}
MIXTURE = SMALL | {"encoding": "tokens", "experts": 2, "context": 200}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense") / "run"
    return folder, train_dense(folder, seed=3, **MIXTURE)


def test_a_result_has_its_curve_and_the_scores_of_the_saved_model(finished):
    folder, result = finished
    assert [point["step"] for point in result["curve"]] == [2, 3]
    assert {"nrmse", "route_f1"} < set(result["curve"][0]["validation"]["pairwise_tiny"])
    again = evaluate_episodes(folder, limit=120)
    for key in ("nrmse", "route_f1", "route_f1_multi", "gap_closed"):
        assert result["summary"][key] == pytest.approx(again[key])
    assert result["summary"]["expert_purity"] >= result["experts"]["pairwise_tiny"]["chance_purity"] == 50
    assert 0 < result["identical_nuisance_pairs"] < 50
    assert not any(str(folder.parent).encode() in path.read_bytes() for path in folder.rglob("*.*"))


def test_what_does_not_fit_the_context_is_named_and_left_out(finished):
    _, result = finished
    assert {"shots_tiny/test/shots=32", "natural_language_tiny/test/prose"} < set(result["not_scored"])
    others = result["routing"]["pairwise_tiny"]["others"]
    assert set(others["shots_tiny/test"]["per_variant"]) == {"shots=8", "shots=16"}
    assert "natural_language_tiny/test" not in others


def test_the_cards_command_names_the_same_run(finished):
    folder, result = finished
    card = (folder / "final_model" / "README.md").read_text()
    words = [*shlex.split(card.split("```bash")[1].split("```")[0])[1:], "--out", str(folder)]
    assert json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout) == result
    assert "Not scored on shots_tiny/test/shots=64" in CliRunner().invoke(app, words).stdout
    assert "other settings (name, seed)" in str(CliRunner().invoke(app, [*words, "--seed", "4"]).exception)


def test_a_run_stopped_while_it_was_scored_is_not_trained_again(tmp_path):
    settings = SMALL | {"configs": ["four_way_tiny"], "generator": {"dimensions": 3}}
    first = train_dense(tmp_path, **settings)
    (tmp_path / "result.json").unlink()
    again = train_dense(tmp_path, **settings, micro_batch=2)
    assert again | {"seconds": 0} == first | {"seconds": 0}


def test_two_processes_under_accelerate_take_the_steps_of_one(tmp_path):
    settings = SMALL | {"configs": ["four_way_tiny"], "batch_size": 7, "log_every": 1}
    one = train_dense(tmp_path / "one", **settings)
    words = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    two = train_in_two_processes("dense", "--size", "tiny", *words, "--out", tmp_path / "two")
    assert two["trained_on"]["processes"] == 2
    assert [p["loss"] for p in two["curve"]] == pytest.approx([p["loss"] for p in one["curve"]], rel=1e-4)
    assert two["summary"]["nrmse"] == pytest.approx(one["summary"]["nrmse"], rel=1e-3)


def test_a_sweep_is_archived_and_each_run_scores_the_same_from_the_hub(tmp_path, hub):
    recipe = tmp_path / "recipe.toml"
    smoke = recipe_path("dense-smoke").read_text()
    recipe.write_text(smoke.replace("steps = 20", 'steps = 3\nconfigs = ["four_way_tiny"]'))
    assert sweep(recipe, tmp_path / "out", push="org/dense", free_disk=True)["archive"]["runs"] == 3
    assert not list(tmp_path.rglob("*.safetensors"))
    for line in (tmp_path / "out" / "sweep_results.jsonl").read_text().splitlines():
        result = json.loads(line)
        model, _ = load_run("org/dense", result["name"])
        assert evaluate_episodes(model, limit=120)["nrmse"] == pytest.approx(result["summary"]["nrmse"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--size 45m", "Did you mean '44m'"),
        ("--encoding token", "Did you mean 'tokens'"),
        ("--config nuisance", "Unknown training config"),
        ("--config pairwise --config four_way_tiny", "differ in their dimensions"),
        ("--top-k 2", "needs at least 3 experts"),
        ("--steps 0", "steps"),
        ("--steps 5 --set steps=6", "given twice"),
        ("--set stepz=5", "stepz: no such setting"),
        ("--set steps", "NAME=VALUE"),
        pytest.param(f"--set shots={'[' * 50_000}", "nested too deeply", id="deep"),
        ("--set loss=all", "need the tokens encoding"),
        ("--set ablation=no_format_randomization", "need the tokens encoding"),
        ("--set shots=[1]", "at 1 shots"),
        ("--set generator.noise=-1", "generator.noise"),
        ("--encoding tokens --set attention=bidirectional", "must be causal"),
        ("--encoding tokens --set shots=[8] --set context=100", "train or test on takes"),
        ("--device tpu", "Cannot train on 'tpu'"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, words, message):
    error = (
        CliRunner().invoke(app, ["train", "dense", "--out", str(tmp_path / "run"), *words.split()]).exception
    )
    assert isinstance(error, InputError)
    assert message in str(error)
    assert not list(tmp_path.iterdir())


def test_the_paper_recipe_has_the_papers_runs():
    runs = read_recipe("dense-paper").runs()
    main = [run for run in runs if run.cell["group"] == "main"]
    assert Counter(run.cell["size"] for run in main) == {"44m": 1, "89m": 5, "167m": 5, "306m": 5, "612m": 1}
    assert len({run.tokens for run in main}) == 1
    assert len({run.key for run in runs}) == len(runs) == 31
    assert {run.settings["ablation"] for run in runs} == {None, *get_args(Ablation)}
    stated = {
        "optimizer": "adamw",
        "schedule": "cosine",
        "warmup": 2000,
        "encoding": "tokens",
        "context": 1024,
    }
    assert all(stated.items() <= run.settings.items() for run in main)


def test_planning_needs_no_torch():
    code = "from routebench_dataset.sweeps.recipes import read_recipe; read_recipe('dense-smoke').runs()"
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['torch'] = None; {code}"], check=True)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"seeds": [1, 0]}, "a-tiny-seed0 is listed twice"),
        ({"seeds": [1], "settings": {"steps": 5}}, "differ in their settings"),
        ({"name": "../b"}, "groups.1.name"),
        ({"name": "b", "seeds": [-1]}, "seed must be"),
        ({"name": "b", "settings": {"stepz": 5}}, "stepz: no such setting"),
        ({"name": "b", "settings": {"size": "44m"}}, "give each group its sizes"),
    ],
)
def test_a_faulty_recipe_is_refused(second, message):
    first = {"name": "a", "sizes": ["tiny"]}
    with pytest.raises(InputError, match=message):
        validate(DenseRecipe, {"kind": "dense", "groups": [first, first | second]}, "recipe")


def test_the_shipped_model_routes_on_a_seed_that_it_was_never_scored_on():
    assert evaluate_episodes("builtin:tiny", config="four_way_tiny", seed=7)["gap_closed"] >= 85
    assert evaluate_episodes("builtin:tiny", seed=7)["gap_closed_within"] > 0


def test_the_shipped_model_is_small_and_its_card_has_its_command():
    folder, settings = Path(dense.__file__).with_name("tiny"), dense_settings("tiny")
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 4_000_000
    assert dense.find_dense("builtin:tiny").architecture == settings.architecture
    card = (folder / "README.md").read_text()
    assert "routebench train dense --size tiny --seed 0\n" in card
    assert f"{settings.steps * settings.batch_size:,} fresh episodes" in card
