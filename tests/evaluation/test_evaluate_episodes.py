import json

import numpy as np
import pytest

from routebench_dataset import InputError, build, evaluate_episodes
from routebench_dataset.episodes import parse_prompt
from routebench_dataset.episodes.splits import load_episodes
from tests.tiny import save_tiny


def ridge(prompt):
    x, y, query = parse_prompt(prompt)
    return query @ np.linalg.solve(x.T @ x + 0.1 * np.eye(4), x.T @ y)


def test_a_model_that_is_ridge_scores_as_ridge():
    result = evaluate_episodes(ridge, config="pairwise_tiny", limit=36, suite=True, extra_queries=True)
    assert result["nrmse"] == pytest.approx(result["solver_nrmse"]["ridge"])
    assert result["route_f1_multi"] == pytest.approx(100 / 3)
    assert (result["nuisance_consistency"], result["regime_sensitivity"]) == (100, 0)


def test_unparseable_answers_count_against_the_score(tmp_path):
    silent = {row["prompt"] for row in load_episodes("pairwise_tiny", "test", limit=6)}
    saved = tmp_path / "answers.jsonl"
    options = {"config": "pairwise_tiny", "limit": 60}
    result = evaluate_episodes(
        lambda p: "no idea" if p in silent else f" {ridge(p):.4f}\n", save=saved, **options
    )
    assert (result["unparseable"], result["route_f1_multi"]) == (6, None)
    assert result["nrmse"] > evaluate_episodes(ridge, **options)["nrmse"]
    lines = [json.loads(line) for line in saved.read_text().splitlines()]
    assert [line["reply"] for line in lines if line["prediction"] is None] == ["no idea"] * 6


def test_a_language_model_generates_its_answers(llama_folder, cli):
    result = cli("eval", "episodes", llama_folder, "--config", "pairwise_tiny", "--limit", 2)
    assert result.status == 0
    assert "of 2 answers were unparseable" in result.out


def test_a_prompt_past_the_context_points_to_the_tiny_configs(tmp_path):
    with pytest.raises(InputError, match=r"reads 1024\. Try --config pairwise_tiny"):
        evaluate_episodes(save_tiny("gpt2", tmp_path), limit=6)


def test_episodes_that_would_be_clipped_are_refused_even_once_their_answers_are_saved(tmp_path):
    (tmp_path / "loud.toml").write_text("normalise = false\nnoise = 3.0\n")
    build("episodes", tmp_path, configs=["pairwise_tiny"], rows=120, settings=tmp_path / "loud.toml")
    options = {"data": tmp_path, "save": tmp_path / "answers.jsonl"}
    for _ in range(2):
        with pytest.raises(InputError, match=r"beyond the model's range.*--allow clipping"):
            evaluate_episodes("builtin:tiny", **options)
        assert evaluate_episodes("builtin:tiny", allow=["clipping"], **options)["model"]["allowed"] == [
            "clipping"
        ]
    assert "allowed" not in evaluate_episodes("builtin:tiny", limit=60, allow=["clipping"])["model"]
