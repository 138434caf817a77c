import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from routebench_dataset.episodes import (
    Settings,
    register_contrast,
    register_regime,
    register_solver,
    registry,
)
from routebench_dataset.episodes import verify as verify_episodes
from routebench_dataset.episodes.build import build_episodes
from routebench_dataset.episodes.splits import Split
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.baselines import baselines
from routebench_dataset.release import read_manifest

PAGE = Path(__file__).parents[2] / "docs" / "routebench.md"


@pytest.fixture(autouse=True)
def _forget_registrations():
    with patch.dict(registry.SOLVERS), patch.dict(registry.REGIMES), patch.dict(registry.CONTRASTS):
        yield


def test_the_example_in_the_docs_builds_verifies_and_scores(tmp_path, monkeypatch):
    for name, text in re.findall(r"```\w+\n# (curved\.\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        (tmp_path / name).write_text(text)
    build = {"configs": ["pairwise_tiny"], "rows": 240, "workers": 2, "settings": tmp_path / "curved.toml"}
    with pytest.raises(InputError, match="ROUTEBENCH_PLUGINS"):
        build_episodes(tmp_path, **build)

    monkeypatch.setenv("ROUTEBENCH_PLUGINS", str(tmp_path / "curved.py"))
    monkeypatch.setattr(verify_episodes, "SMALL_SAMPLE", 3000)
    folder = build_episodes(tmp_path, **build)["folder"]
    checks = verify_episodes.verify_episodes(folder, read_manifest(folder))["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == []
    assert "pairwise_tiny: quadratic wins on curved" in [check["name"] for check in checks]
    score = baselines("pairwise_tiny", tmp_path, only=["quadratic"], resamples=0)["baselines"]["quadratic"]
    assert score["per_regime"]["curved"]["route_shares"]["quadratic"] == 100


def test_a_solver_cannot_change_the_episodes():
    def vandal(x, y, queries, settings):
        x[:], y[:] = 0, 0
        return queries[:, :, 0]

    register_solver("vandal", vandal)
    settings = Settings(solvers=("vandal", *Settings().solvers))
    changed, plain = (Split("pairwise_tiny", "test", settings=s).table(6) for s in (settings, None))
    assert changed["prompt"] == plain["prompt"]


@pytest.mark.parametrize("answer", [lambda q: q[:, 0, 0], lambda q: q[:, :, 0] * np.nan])
def test_a_faulty_solver_is_named(answer):
    register_solver("faulty", lambda x, y, queries, settings: answer(queries))
    with pytest.raises(InputError, match="Solver faulty"):
        Split("pairwise_tiny", "test", settings=Settings(solvers=(*Settings().solvers, "faulty"))).table(6)


def test_a_faulty_regime_is_named():
    register_regime("faulty", lambda rng, inputs, settings: (inputs.x[:, :, 0], np.zeros(3)), route="knn")
    register_contrast("broken", ["dense", "faulty"])
    with pytest.raises(InputError, match="noise of regime faulty must have shape"):
        Split("pairwise_tiny", "test", settings=Settings(contrasts=("broken",))).table(6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: register_solver("ridge", print), "built-in"),
        (lambda: register_solver("a/b", print), "lower-case"),
        (lambda: register_regime("new", print, route="nowhere"), "Unknown route"),
        (lambda: register_contrast("new", ["dense", "clean"]), "another route"),
        (lambda: Split("pairwise", "test", settings=Settings(solvers=("ridge", "knn"))), "routes to lasso"),
    ],
)
def test_bad_registrations(call, message):
    with pytest.raises(InputError, match=message):
        call()
