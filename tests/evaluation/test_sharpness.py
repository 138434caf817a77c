import numpy as np
import pytest

from benchmarks.interval_coverage import ANSWERERS, answers_in_doubt
from routebench_dataset import InputError, compare, evaluate_episodes
from routebench_dataset.episodes.splits import load_table
from routebench_dataset.scoring.routing import score_routing


@pytest.fixture(scope="module")
def rows():
    return load_table("ambiguous", "test", limit=216, prompts=False)


def scored(rows, name, extra_queries=True):
    answers = answers_in_doubt(rows, name, np.random.default_rng(0))
    return score_routing(answers[:, 0], rows, answers[:, 1:] if extra_queries else None, resamples=200)


def test_a_selector_the_average_and_a_fixed_blend_are_told_apart_through_noise(rows):
    ends = {name: scored(rows, name)["intervals"]["sharpness"] for name in ANSWERERS}
    assert ends["fixed blend"][0] < 0 < ends["fixed blend"][1] < ends["Bayesian average"][0]
    assert ends["Bayesian average"][0] < 1 < ends["Bayesian average"][1] < 2 < ends["hard selector"][0]
    assert ends["selector among blends"][0] > 2


def test_a_selector_on_noisy_evidence_looks_soft_and_blending_gives_it_away(rows):
    noisy, average = (scored(rows, name) for name in ("noisy selector", "Bayesian average"))
    assert noisy["sharpness"] < 2
    (low, high), (least, most) = (result["intervals"]["blending"] for result in (noisy, average))
    assert low < 0 < high < least < 1 < most


def test_one_query_gives_sharpness_and_no_blending(rows):
    result = scored(rows, "hard selector", extra_queries=False)
    assert result["sharpness"] > 2
    assert result["blending"] is None


def test_other_configs_have_no_sharpness():
    rows = load_table("pairwise_tiny", "test", limit=12, prompts=False)
    assert "sharpness" not in score_routing(rows["target"].to_pylist(), rows)


def test_a_posterior_without_the_predictions_is_refused(rows):
    with pytest.raises(InputError, match="both regimes' predictions"):
        score_routing([0.0] * len(rows), rows.drop_columns("candidate_predictions"))


def test_saved_answers_keep_what_sharpness_needs(tmp_path):
    results = [
        evaluate_episodes(model, config="ambiguous_tiny", limit=36, save=tmp_path / f"{k}.jsonl")
        for k, model in enumerate(["builtin:tiny", lambda x, y, queries: np.zeros(queries.shape[:2])])
    ]
    difference = compare(tmp_path / "0.jsonl", tmp_path / "1.jsonl")["differences"]["sharpness"]
    assert [difference["a"], difference["b"]] == pytest.approx([result["sharpness"] for result in results])
