"""The episodes tab."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from routebench_dataset import build, write_browser
from routebench_dataset.episodes import Settings, Stream
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.report.browser.episodes import Signs, load_regimes

SOLVERS = ("ridge", "lasso", "huber", "knn")


def test_a_regime_shows_who_wins_over_all_its_episodes_and_steps_through_the_first(visit, full):
    rows = load_episodes("pairwise_tiny", "test").data.table.to_pandas().query("regime == 'dense'")
    targets = np.column_stack([rows.target, np.stack(rows.extra_targets)])
    answers = [
        [[first[name], *further[name]] for name in SOLVERS]
        for first, further in zip(rows.solver_predictions, rows.extra_solver_predictions, strict=True)
    ]
    squares = ((answers - targets[:, None]) ** 2).mean(axis=2)
    winners = squares.argmin(axis=1)

    page = visit(full)
    page.get_by_role("tab").first.press("ArrowRight")
    page.get_by_role("button", name="dense").press("Enter")
    assert page.locator("[data-regime]:visible").text_content().startswith("y is a weighted sum of all 4")
    nrmse = page.locator("#regimes tr:has([aria-pressed=true]) td").all_text_contents()
    assert list(map(float, nrmse)) == pytest.approx(np.sqrt(squares.mean(axis=0)) / targets.std(), abs=5e-4)
    shares = [float(text.removesuffix("%")) for text in page.locator("#wins td").all_text_contents()]
    assert shares == pytest.approx([100 * np.mean(winners == k) for k in range(4)], abs=0.5)

    # It opens on the first episode that the route wins, and does not hide one that it loses.
    assert winners[:2].tolist() == [1, 0]
    assert page.locator("#outcome").text_content() == "Episode 2. The route, ridge, wins it."
    page.get_by_role("button", name="Previous").press("Enter")
    page.reload()
    assert page.locator("#outcome").text_content() == "Episode 1. The route, ridge, loses this one to lasso."
    for step in range(4):
        row = rows.iloc[step]
        examples, query = page.locator("#episode pre").all_text_contents()
        assert examples + query == row.prompt + row.completion
        assert query.count("x1") == 1
        assert f"error {np.sqrt(squares[step, 3]):.3f}" in page.locator(".answers figure").last.inner_text()
        page.get_by_role("button", name="Next").press("Enter")
    assert page.locator(".signs figure b").all_text_contents() == ["dense", "sparse"]
    assert page.locator("pre.query").evaluate("query => query.scrollHeight <= query.clientHeight")


def test_each_sign_sets_its_regime_apart():
    typical = {regime["name"]: regime["typical"] for regime in load_regimes("four_way_tiny", None).regimes}
    for regime, sign in (("sparse", "weights"), ("heavy_tail", "residuals"), ("local", "linear")):
        assert typical[regime][sign] > 1.5 * typical["dense"][sign]


def test_the_signs_are_the_fits_that_their_captions_name():
    stream = Stream("pairwise_tiny", seed=0)
    batch, settings = stream.take(0, 2), stream.settings
    signs, x, y = Signs.of(batch.support_x, batch.support_y, settings), batch.support_x[1], batch.support_y[1]
    lasso = Lasso(settings.lasso_penalty, fit_intercept=False, tol=1e-10).fit(x, y)
    ridge = Ridge(settings.ridge_penalty, fit_intercept=False)
    assert signs.weights[1] == pytest.approx(lasso.coef_, abs=1e-6)
    assert signs.linear[1] == pytest.approx(cross_val_predict(ridge, x, y, cv=LeaveOneOut()), abs=1e-6)


def test_a_release_of_a_few_rows_is_described_by_its_own_settings(visit, tmp_path):
    build("corpora", tmp_path, configs=["c1_d1"])
    build("episodes", tmp_path, configs=["four_way_tiny"], rows=5, settings=Settings(dimensions=3, shots=8))
    path = Path(write_browser(tmp_path / "page", tmp_path, config="four_way_tiny")["page"])
    page = visit(path)
    page.goto(f"{path.as_uri()}#tab=episodes&regime=four_way.sparse&episode=2")
    assert "8 examples of 3 inputs" in page.locator("#episodes").inner_text()
    assert page.locator(".signs figure b").all_text_contents() == ["sparse"]  # dense has only one episode
    page.get_by_role("button", name="dense").click()
    assert page.locator(".signs .rival b").all_text_contents() == ["sparse", "heavy_tail", "local"]
    assert page.locator(".own").first.locator("rect").count() == 3
    assert "interval" not in page.locator("#margin").text_content()
