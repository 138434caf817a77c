"""Building, loading, verifying and scoring RouteBench folders."""

import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from datasets import load_dataset

from routebench_dataset.episodes import CONFIGS, Settings
from routebench_dataset.episodes import verify as verify_episodes
from routebench_dataset.episodes.build import build_episodes, plan_episodes
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.baselines import baselines
from routebench_dataset.release import read_manifest

TINY = [name for name in CONFIGS if name.endswith("_tiny")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    out = tmp_path_factory.mktemp("episodes")
    build_episodes(out, configs=TINY, rows=60)
    return out


@pytest.fixture
def failures(monkeypatch):
    monkeypatch.setattr(verify_episodes, "SMALL_SAMPLE", 2500)

    def failed(out):
        folder = Path(out, "routebench")
        checks = verify_episodes.verify_episodes(folder, read_manifest(folder))["checks"]
        return [check["name"] for check in checks if not check["passed"]]

    return failed


def test_load_dataset_gives_the_rows_that_are_made_in_memory(data, tmp_path):
    loaded = load_dataset(str(data / "routebench"), "pairwise_tiny", cache_dir=str(tmp_path))
    assert list(loaded) == ["train", "validation", "test", "test_ood"]
    for split, rows in loaded.items():
        assert rows.to_list() == load_episodes("pairwise_tiny", split, limit=60).to_list()


def test_workers_change_no_byte_and_the_size_is_foreseen(tmp_path):
    options = {"configs": ["four_way_tiny"], "rows": 1100}
    built = [build_episodes(tmp_path / str(workers), workers=workers, **options) for workers in (1, 3)]
    assert read_manifest(built[0]["folder"]) == read_manifest(built[1]["folder"])
    plan = plan_episodes(tmp_path, seed=0, workers=1, settings=None, **options)
    assert 1 <= plan.estimated_bytes / built[0]["bytes"] < 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"configs": ["pairwize"]}, "Did you mean 'pairwise'"),
        ({"rows": 0}, "rows"),
        ({"rows": 10**8}, "10,000,000"),
        ({"rows": 10**7, "settings": Settings(dimensions=64, shots=256)}, "MB free"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"settings": Settings(nonzeros=(5, 5))}, "Settings of pairwise_tiny: nonzeros"),
        ({"settings": Settings(neighbours=9)}, "Settings of shots"),
    ],
)
def test_an_impossible_build_writes_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        build_episodes(tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("config", "rows"), [("pairwise", 7), ("nuisance", 6), ("natural_language", 6)])
def test_a_limit_keeps_groups_whole(data, config, rows):
    stored, made = (load_episodes(f"{config}_tiny", "test", source, limit=7) for source in (data, None))
    assert len(stored) == rows
    assert stored.to_list() == made.to_list()


def test_a_small_default_build_verifies_without_torch(tmp_path):
    script = """
import sys
from routebench_dataset.release import read_manifest
from routebench_dataset.episodes.build import build_episodes
from routebench_dataset.episodes.verify import verify_episodes
folder = build_episodes(".", configs=["pairwise", "four_way"], rows=12)["folder"]
checks = verify_episodes(folder, read_manifest(folder))["checks"]
assert all(check["passed"] for check in checks), checks
assert "torch" not in sys.modules
print(sum(check["detail"].endswith("needs over 10%") for check in checks))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "10\n"


@pytest.mark.parametrize(
    ("settings", "failure"),
    [
        (Settings(normalise=False, outliers=(3, 3)), "the scale of y does not predict the regime"),
        (Settings(lasso_penalty=0.5), "lasso wins on sparse"),
    ],
)
def test_settings_that_break_a_claim_fail(tmp_path, failures, settings, failure):
    build_episodes(tmp_path, configs=["regime_swap_tiny"], rows=6, settings=settings)
    assert failures(tmp_path) == [f"regime_swap_tiny: {failure}"]


def test_altered_rows_fail(tmp_path, failures):
    build_episodes(tmp_path, configs=["nuisance_tiny"], rows=6)
    (path,) = tmp_path.glob("routebench/*/*.parquet")
    table = pq.read_table(path)
    column = table.column_names.index("prompt")
    pq.write_table(table.set_column(column, "prompt", table["prompt"][::-1]), path)
    assert failures(tmp_path) == ["rows", "prompts"]


@pytest.mark.parametrize("config", TINY)
def test_baselines_run_on_every_config(data, config):
    only = ["knn", "global_mixture", "x_only_router", "oracle_router", "true_target"]
    scores = baselines(config, data, only=only, resamples=0)["baselines"]
    assert list(scores) == ["knn", "global_mixture", "oracle_router", "x_only_router", "true_target"]
    assert (scores["oracle_router"]["route_f1_multi"], scores["true_target"]["nrmse"]) == (100, 0)
    assert scores["knn"]["nrmse"] == scores["knn"]["solver_nrmse"]["knn"]


def test_without_torch_the_other_baselines_still_run(data, monkeypatch):
    monkeypatch.setattr("routebench_dataset.errors.find_spec", lambda name: None)
    result = baselines("four_way_tiny", data, resamples=0)
    assert (len(result["baselines"]), len(result["skipped"])) == (10, 6)
    with pytest.raises(InputError, match="pip install"):
        baselines("four_way_tiny", data, only=["gumbel_router"])


def test_pairs_with_other_settings_stay_out_of_the_suite(data, tmp_path):
    shutil.copytree(data / "routebench", tmp_path / "routebench")
    build_episodes(tmp_path, configs=["nuisance_tiny"], rows=12, settings=Settings(noise=1.0), overwrite=True)
    score = baselines("pairwise_tiny", tmp_path, only=["ridge"], resamples=0)["baselines"]["ridge"]
    assert (score["nuisance_consistency"], score["regime_sensitivity"]) == (None, 0)
