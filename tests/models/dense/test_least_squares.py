from pathlib import Path

import numpy as np
import pytest
import torch

from routebench_dataset import InputError, evaluate_episodes, interpret_model, model_path, train_dense
from routebench_dataset.episodes.splits import load_table
from routebench_dataset.models.dense import find_dense
from routebench_dataset.models.dense.least_squares import LEAST_PENALTY, PENALTY, LeastSquaresHeads, Points
from routebench_dataset.training.dense.settings import dense_settings


@pytest.fixture(scope="module")
def small():
    return find_dense("builtin:small")


def test_a_head_with_open_gates_is_ridge_regression():
    torch.manual_seed(0)
    heads, x, hidden = LeastSquaresHeads(width=4, heads=1), torch.randn(1, 9, 3), torch.randn(1, 12, 4)
    hidden[:, 7:10] = 0
    torch.nn.init.zeros_(heads.gate.bias)
    heads.out = torch.nn.Identity()
    points = Points(torch.cat([x[:, :7], torch.eye(3)[None], x[:, 7:]], 1), torch.empty(1, 12, 10), 7)
    rows, targets = x[0, :7], heads.targets(hidden[0, :7])
    ridge = torch.linalg.solve(rows.T @ rows + (PENALTY + LEAST_PENALTY) * torch.eye(3), rows.T @ targets)
    torch.testing.assert_close(heads(hidden, points)[0, 10:, :2], x[0, 7:] @ ridge)


def test_a_query_gets_the_answer_that_it_would_get_alone_whatever_the_order_of_rows_and_columns(small):
    rows = load_table("pairwise", "test", limit=6, prompts=False).to_pylist()
    alone = [
        {
            "support_x": np.flip(row["support_x"]),
            "support_y": row["support_y"][::-1],
            "query_x": row["extra_query_x"][3][::-1],
        }
        for row in rows
    ]
    assert np.ravel(small.predict(alone)) == pytest.approx(np.array(small.predict(rows))[:, 4], abs=1e-3)


def test_the_shipped_model_beats_the_oracle_and_says_that_it_is_no_plain_decoder(small, cli):
    for config in ("pairwise", "four_way"):
        assert evaluate_episodes(small, config=config, limit=1200)["gap_closed"] > 100
    folder = Path(model_path("builtin:small"))
    assert sum(path.stat().st_size for path in folder.iterdir()) < 2e6
    assert sum(weight.numel() for weight in small.network.parameters()) == small.architecture.parameters()
    assert "not the RouteBench paper's plain decoder" in (folder / "README.md").read_text("utf-8")
    printed = " ".join(cli("eval", "episodes", "builtin:small", "--limit", 12).out.split())
    assert "[least-squares]" in printed
    assert "not the RouteBench paper's plain decoder" in printed


def test_it_trains_is_scored_and_is_interpreted_as_the_others_are(tmp_path):
    brief = {"steps": 80, "warmup": 5, "layers": 2, "log_every": 80, "validation_rows": 60, "test_rows": 120}
    result = train_dense(tmp_path, size="small", configs=["pairwise"], further_configs=[], **brief)
    assert result["summary"]["nrmse"] < 0.6
    study = interpret_model(tmp_path, limit=72, fits=1)
    assert (study["config"], study["layers"]) == ("pairwise", 2)
    assert set(study["probes"]["route"]["components"]) == {"attention", "mlp"}


@pytest.mark.parametrize("change", [{"experts": 4}, {"attention": "causal"}, {"encoding": "tokens"}])
def test_what_it_cannot_be_is_refused(change):
    with pytest.raises(InputError, match=r"least_squares needs|encoding"):
        dense_settings("small", **change)
