import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.neighbors import KNeighborsRegressor

from routebench_dataset import InputError, evaluate_episodes
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.metrics.modules import Routing
from routebench_dataset.models.base import Model
from routebench_dataset.models.load import load_model

TINY = {"config": "pairwise_tiny", "limit": 12}


def ridge(x, y, queries, penalty=0.1):
    return (queries @ np.linalg.solve(x.mT @ x + penalty * np.eye(x.shape[2]), x.mT @ y[..., None]))[..., 0]


def torch_ridge(x, y, queries):
    return torch.bmm(queries, torch.linalg.solve(x.mT @ x + 0.1 * torch.eye(4), x.mT @ y.unsqueeze(-1)))


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.dropout = torch.nn.Parameter(torch.ones(())), torch.nn.Dropout()

    def forward(self, x, y, queries):
        return self.dropout(self.scale * torch_ridge(x, y, queries))


@pytest.mark.parametrize("model", [ridge, torch_ridge, Scaled(), Ridge(0.1, fit_intercept=False)], ids=type)
def test_ridge_in_any_form_scores_as_the_banks(model):
    result = Routing().compute(model=model, **TINY)
    assert result["nrmse"] == pytest.approx(result["solver_nrmse"]["ridge"], rel=1e-3)
    assert result["route_f1_multi"] == pytest.approx(100 / 3)


def test_the_default_config_and_the_suite_give_every_metric():
    result = evaluate_episodes(lambda x, y, queries: ridge(x, y, queries, 1.0), limit=48, suite=True)
    assert (result["scored_on"], result["unparseable"]) == ("pairwise/test", 0)
    assert (result["nuisance_consistency_multi"], result["regime_sensitivity"] is None) == (100, False)
    assert None not in (result["nrmse_ood"], result["route_f1_multi"], *result["delta_nrmse"].values())


def test_supports_of_several_sizes_keep_their_rows():
    rows = load_episodes("shots_tiny", "test", limit=48).to_list()
    answers = load_model(KNeighborsRegressor(1)).predict(rows)
    for row, own in zip(rows, answers, strict=True):
        distances = np.linalg.norm(np.subtract(row["support_x"], row["query_x"]), axis=1)
        assert own[0] == row["support_y"][distances.argmin()]


def test_no_episode_learns_from_another_and_the_users_model_is_left_alone():
    estimator, rows = (
        SGDRegressor(warm_start=True, random_state=0),
        load_episodes("pairwise_tiny", "test", limit=2),
    )
    model = load_model(estimator)
    assert model.predict(rows.to_list())[1] == model.predict([rows[1]])[0]
    assert not hasattr(estimator, "coef_")
    module = Scaled()
    load_model(module).predict(rows.to_list())
    assert module.dropout.training


def test_batch_size_bounds_each_call():
    sizes = []
    evaluate_episodes(lambda x, y, q: sizes.append(len(x)) or ridge(x, y, q), batch_size=5, **TINY)
    assert sizes == [5, 5, 2]


@pytest.mark.parametrize(
    "function",
    [len, lambda prompt, choices: "", lambda prompt, choices=None, a=0, b=0: "", lambda *given: ""],
)
def test_a_function_of_text_is_still_one(function):
    assert isinstance(load_model(function), Model)


def with_penalty(penalty):
    return lambda x, y, queries: ridge(x, y, queries, penalty)


def scaled_by(scale):
    module = Scaled()
    module.scale.data *= scale
    return module


@pytest.mark.parametrize("make", [Ridge, with_penalty, scaled_by])
def test_saved_answers_are_reused_only_for_the_same_regressor(make, tmp_path, capsys):
    save, model = tmp_path / "answers.jsonl", make(1.0)
    assert evaluate_episodes(model, save=save, **TINY) == evaluate_episodes(model, save=save, **TINY)
    assert "12 of 12 answers come from" in capsys.readouterr().err
    with pytest.raises(InputError, match="another model"):
        evaluate_episodes(make(2.0), save=save, **TINY)


NETWORK = Scaled()


def run_network(*arrays):
    return NETWORK.eval()(*(torch.tensor(array).float() for array in arrays)).detach()


def through_a_helper(x, y, queries):
    return run_network(x, y, queries)


def test_saved_answers_are_refused_once_weights_behind_a_helper_change(tmp_path, monkeypatch):
    options = TINY | {"save": tmp_path / "answers.jsonl"}
    assert evaluate_episodes(through_a_helper, **options) == evaluate_episodes(through_a_helper, **options)
    monkeypatch.setattr(NETWORK.scale, "data", NETWORK.scale.data * 1.05)
    with pytest.raises(InputError, match="another model"):
        evaluate_episodes(through_a_helper, **options)


def noise(x, y, queries):
    return np.random.default_rng().normal(size=queries.shape[:2])


@pytest.mark.parametrize("model", [SGDRegressor(max_iter=2, tol=None), noise], ids=type)
def test_a_random_regressor_resumes_only_if_allowed(model, tmp_path):
    options = TINY | {"save": tmp_path / "answers.jsonl"}
    first = evaluate_episodes(model, **options)
    with pytest.raises(InputError, match="or are random"):
        evaluate_episodes(model, **options)
    marked = first["model"] | {"allowed": ["unverified-answers"]}
    assert evaluate_episodes(model, allow=["unverified-answers"], **options) == first | {"model": marked}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge, r"Give an estimator: Ridge\(\)"),
        (lambda support, queries: 0, "three arrays"),
        (lambda x, y, queries: y.mean(axis=1), r"shape \(12,\).*\(12, 17\)"),
        (lambda x, y, queries: ridge(x, y, queries).T, r"shape \(17, 12\)"),
        (lambda x, y, queries: {"mean": 0}, "gave a dict"),
    ],
)
def test_what_is_no_regressor_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        evaluate_episodes(model, **TINY)
