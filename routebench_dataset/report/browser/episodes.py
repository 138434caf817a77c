"""Each RouteBench regime: which solver wins, and its first few episodes in full."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routebench_dataset.episodes import TEMPLATES, Settings, settings_for
from routebench_dataset.episodes.configs import DEFAULT_ROWS
from routebench_dataset.episodes.features import left_out_residuals
from routebench_dataset.episodes.registry import SOLVERS
from routebench_dataset.episodes.splits import NAME, load_episodes
from routebench_dataset.episodes.verify import margin
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, validate
from routebench_dataset.release import find_manifest
from routebench_dataset.results.routing import RouteMargin
from routebench_dataset.statistics import Floats

SHOWN_EPISODES = 24
DECIMALS = 3


class TypicalSigns(TypedDict):
    """Medians over a regime's episodes."""

    weights: float
    """The largest weight's share of all the weights' sizes."""
    residuals: float
    """The size of the largest."""
    linear: float
    """The root mean square of y less its prediction."""


@dataclass(frozen=True)
class Signs:
    """What in an episode's examples gives its regime away."""

    weights: Floats
    """The lasso's, [episodes, dimensions]. A sparse regime has few."""
    residuals: Floats
    """Huber's, [episodes, shots]. It leaves outliers standing."""
    linear: Floats
    """Each y as ridge predicts it from the other points, [episodes, shots]. It fails on a local regime."""
    typical: TypicalSigns

    @classmethod
    def of(cls, x: Floats, y: Floats, settings: Settings) -> Self:
        episodes, _, dimensions = x.shape
        # With no intercept, a linear solver's answer at a unit vector is its weight there.
        weights = SOLVERS["lasso"](x, y, np.tile(np.eye(dimensions), (episodes, 1, 1)), settings)
        residuals = y - SOLVERS["huber"](x, y, x, settings)
        missed = left_out_residuals(x, y, settings)
        sizes = np.abs(weights)
        typical = TypicalSigns(
            weights=float(np.median(sizes.max(axis=1) / np.maximum(sizes.sum(axis=1), 1e-12))),
            residuals=float(np.median(np.abs(residuals).max(axis=1))),
            linear=float(np.median(np.sqrt(np.mean(missed**2, axis=1)))),
        )
        return cls(weights, residuals, y - missed, typical)


class EpisodeData(TypedDict):
    id: str
    examples: str
    query: str
    """The rest of the prompt."""
    completion: str
    targets: list[float]
    """The prompt's query first, and then the extra queries. So too for each solver's `answers`."""
    answers: list[list[float]]
    errors: list[float]
    """Each solver's RMSE on them."""
    winner: int
    y: list[float]
    weights: list[float]
    residuals: list[float]
    linear: list[float]


class RegimeData(TypedDict):
    name: str
    contrast: str
    rows: int
    scores: RouteMargin
    wins: list[int]
    """For each solver, the episodes on which its error is the least."""
    typical: TypicalSigns
    episodes: list[EpisodeData]


@dataclass(frozen=True)
class Regimes:
    origin: str
    settings: Settings
    regimes: list[RegimeData]


def load_regimes(config: str, data: StrPath | None) -> Regimes:
    """From `data` if it holds the config, which it need not, and otherwise from a default build."""
    try:
        stored = None if data is None else find_manifest(data, NAME).configs.get(config)
    except InputError:
        stored = None
    if stored:
        settings = validate(Settings, stored.parameters["settings"], f"The settings of {config} in {data}")
    else:
        settings = settings_for(config)
    table = load_episodes(config, "test", data if stored else None, DEFAULT_ROWS["test"]).data.table
    pairs = dict.fromkeys(zip(table["contrast"].to_pylist(), table["regime"].to_pylist(), strict=True))
    regimes = [
        _regime(table.filter((pc.field("contrast") == contrast) & (pc.field("regime") == name)), settings)
        for contrast, name in pairs
    ]
    return Regimes(f"{config}, from {'this release' if stored else 'a default build'}", settings, regimes)


def _regime(table: pa.Table, settings: Settings) -> RegimeData:
    def on_all_queries(first: pa.ChunkedArray, extra: pa.ChunkedArray) -> Floats:
        return np.column_stack([_numbers(first), _numbers(extra)])

    columns = table.flatten()
    targets = on_all_queries(table["target"], table["extra_targets"])
    answers = np.array(
        [
            on_all_queries(columns[f"solver_predictions.{name}"], columns[f"extra_solver_predictions.{name}"])
            for name in settings.solvers
        ]
    )
    moments = np.mean([targets, targets**2, *(answers - targets) ** 2], axis=2).T
    errors = np.sqrt(moments[:, 2:])
    winners = errors.argmin(axis=1)
    y = _numbers(table["support_y"])
    signs = Signs.of(_numbers(table["support_x"]), y, settings)

    rows = table.slice(0, SHOWN_EPISODES).to_pylist()
    return {
        "name": rows[0]["regime"],
        "contrast": rows[0]["contrast"],
        "rows": len(table),
        "scores": margin(moments, settings.solvers, rows[0]["oracle_route"]),
        "wins": np.bincount(winners, minlength=len(settings.solvers)).tolist(),
        "typical": signs.typical,
        "episodes": [
            {
                "id": row["id"],
                "examples": row["prompt"][: _query_start(row)],
                "query": row["prompt"][_query_start(row) :],
                "completion": row["completion"],
                "targets": _rounded(targets[k]),
                "answers": _rounded(answers[:, k]),
                "errors": _rounded(errors[k]),
                "winner": int(winners[k]),
                "y": _rounded(y[k]),
                "weights": _rounded(signs.weights[k]),
                "residuals": _rounded(signs.residuals[k]),
                "linear": _rounded(signs.linear[k]),
            }
            for k, row in enumerate(rows)
        ],
    }


def _query_start(row: Mapping[str, Any]) -> int:
    """The query is the one row of a prompt that is not closed."""
    close = TEMPLATES[row["template_id"]][0].close
    return int(row["prompt"].rindex(close)) + len(close)


def _numbers(column: pa.ChunkedArray) -> Floats:
    """Nested lists as one array, without a Python object for each number."""
    values = column.combine_chunks()
    shape = [len(values)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return np.array(values, dtype=np.float64).reshape(shape)


def _rounded(values: Floats) -> Any:
    return values.round(DECIMALS).tolist()
