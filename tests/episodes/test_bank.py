import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import routebench_dataset
from routebench_dataset.episodes import Settings, Stream, settings_for, solve
from routebench_dataset.errors import InputError


@pytest.mark.parametrize("config", ["pairwise", "four_way_tiny"])
def test_agrees_with_converged_scikit_learn(config):
    from benchmarks.solvers import huber_scales, sklearn_loop

    stream = Stream(config, queries=17)
    episodes, settings = stream.take(0, 12), stream.settings
    ours = solve(episodes.support_x, episodes.support_y, episodes.query_x, settings)
    for name, answers in sklearn_loop(episodes, settings, huber_scales(episodes, settings), True).items():
        np.testing.assert_allclose(ours[name], answers, rtol=0, atol=1e-3, err_msg=name)


@given(
    seed=st.integers(0, 2**32),
    shots=st.integers(3, 40),
    dimensions=st.integers(4, 30),
    decimals=st.sampled_from([0, 2]),  # whole numbers give ties and dependent columns
    penalty=st.sampled_from([1e-4, 0.03, 5.0]),
    twins=st.booleans(),
)
def test_weights_meet_the_conditions_for_an_optimum(seed, shots, dimensions, decimals, penalty, twins):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(shots, dimensions)).round(decimals)
    y = rng.standard_t(2, shots).round(decimals)
    if twins:
        x[:, 1], x[:, 2] = x[:, 0], 0
        x[1], y[1] = x[0], y[0]
    settings = Settings(ridge_penalty=penalty, lasso_penalty=penalty, huber_penalty=penalty)
    # Unit vectors as queries read the weights out.
    w = {name: a[0] for name, a in solve(x[None], y[None], np.eye(dimensions)[None], settings).items()}

    np.testing.assert_allclose(x.T @ (y - x @ w["ridge"]), penalty * w["ridge"], atol=1e-5)
    clipped = np.clip(y - x @ w["huber"], -settings.huber_threshold, settings.huber_threshold)
    np.testing.assert_allclose(x.T @ clipped, penalty * w["huber"], atol=1e-4)
    pull, used = x.T @ (y - x @ w["lasso"]) / shots, np.abs(w["lasso"]) > 1e-9
    assert np.abs(pull).max() <= penalty + 1e-7
    np.testing.assert_allclose(pull[used], penalty * np.sign(w["lasso"][used]), atol=1e-7)


def test_a_tie_between_neighbours_does_not_depend_on_the_order():
    x, y, query = np.array([[[0.0], [1.0], [-1.0]]]), np.array([[0.0, 4.0, 2.0]]), np.zeros((1, 1, 1))
    assert (
        solve(x, y, query, Settings())["knn"] == solve(x[:, ::-1], y[:, ::-1], query, Settings())["knn"] == 1
    )


@pytest.mark.parametrize(
    ("x", "y", "queries"),
    [
        (np.ones((2, 5, 3)), np.ones((2, 4)), np.ones((2, 1, 3))),
        (np.ones((2, 5, 3)), np.ones((2, 5)), np.ones((2, 1, 2))),
        (np.ones((2, 1, 3)), np.ones((2, 1)), np.ones((2, 1, 3))),
        (np.ones((2, 5, 3)), np.full((2, 5), np.nan), np.ones((2, 1, 3))),
    ],
)
def test_bad_arrays_never_reach_a_kernel(x, y, queries):
    with pytest.raises(InputError):
        solve(x, y, queries, Settings())


def test_import_is_light_and_kernels_load_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "routebench_dataset"
    shutil.copytree(
        Path(routebench_dataset.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "episodes" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops root as well
    script = """
import sys, numpy as np, routebench_dataset.episodes
assert not {"numba", "torch", "datasets", "pyarrow"} & set(sys.modules)
from routebench_dataset.episodes import kernels
print(kernels.__file__, kernels._combine(np.ones(2), np.ones((2, 1))))
"""
    env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    env |= {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
    assert out == f"{package / 'episodes' / 'kernels.py'} [2.]\n"


def test_tiny_has_its_own_solver_settings():
    assert (settings_for("pairwise").lasso_penalty, settings_for("pairwise_tiny").lasso_penalty) == (
        0.015,
        0.03,
    )
