"""Drawing episodes.

Each group of a split's cycle is drawn `BLOCK` episodes at a time, from a generator keyed by a hash of where
they belong. Whole blocks are always drawn, so a row never depends on how many rows are asked for, or by whom.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Episodes, Floats, Integers, Names
from routebench_dataset.episodes.configs import RowGroup, View
from routebench_dataset.episodes.inputs import Inputs
from routebench_dataset.episodes.registry import Regime
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.episodes.templates import SEEN, alternatives
from routebench_dataset.episodes.text import DECIMALS, MAX_MAGNITUDE
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256

BLOCK = 50
EXTRA_QUERIES = 16
# BLAS and libm differ between CPUs in the last bit. Rounding hides that.
TARGET_DECIMALS = 6


def check_whole(what: str, value: int, least: int, most: int | None = None) -> None:
    """Refuse anything but an integer in range."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{what} must be a whole number {bounds}, not {value!r}.")


def cycle_length(groups: Sequence[RowGroup]) -> int:
    return sum(len(group.rows) for group in groups)


def draw_block(
    groups: Sequence[RowGroup],
    key: tuple[int, str, str],
    block: int,
    queries: int,
    templates: Sequence[str] = SEEN,
) -> list[Episodes]:
    """`BLOCK` turns of a cycle, as one batch for each row of the cycle. `key` is (seed, config, split)."""
    length = cycle_length(groups)
    batches: list[Episodes] = []
    for group in groups:
        shape = group.settings.shots, group.settings.dimensions
        rng = np.random.default_rng(int(json_sha256([*key, *shape, len(batches), int(block)]), 16))
        index = (block * BLOCK + np.arange(BLOCK)) * length + len(batches)
        batches += _draw_group(rng, group, index, queries, templates)
    return batches


def _draw_group(
    rng: Generator, group: RowGroup, index: Integers, queries: int, templates: Sequence[str]
) -> list[Episodes]:
    shots = group.settings.shots
    template = _pick(rng, [templates] * BLOCK)
    decimals = rng.choice(DECIMALS, BLOCK)
    inputs = group.contrast.inputs(rng, BLOCK, shots + queries, group.settings)
    shape = (BLOCK, shots + queries, group.settings.dimensions)
    _check(f"The x of contrast {group.contrast.name}", inputs.x, shape)
    inputs = replace(inputs, x=_rounded(inputs.x, decimals[:, None, None]))
    inputs.x.flags.writeable = False  # a regime that changed x would show in it

    outputs: dict[str, tuple[Floats, Floats]] = {}
    batches = []
    for place, (regime, view) in enumerate(group.rows):
        if regime.name not in outputs:
            outputs[regime.name] = _outputs(rng, regime, inputs, group.settings)
        y, targets = outputs[regime.name]
        episodes = Episodes(
            support_x=inputs.x[:, :shots],
            support_y=_rounded(y, decimals[:, None]),
            query_x=inputs.x[:, shots:],
            targets=_rounded(targets, TARGET_DECIMALS),
            index=index + place,
            contrast=np.full(BLOCK, group.contrast.name),
            regime=np.full(BLOCK, regime.name),
            template_id=template,
            decimals=decimals,
        )
        batches.append(_viewed(rng, episodes, view))
    return batches


def _outputs(rng: Generator, regime: Regime, inputs: Inputs, settings: Settings) -> tuple[Floats, Floats]:
    """The support's y and the queries' targets."""
    signal, noise = regime.rule(rng, inputs, settings)
    _check(f"The signal of regime {regime.name}", signal, inputs.x.shape[:2])
    _check(f"The noise of regime {regime.name}", noise, (BLOCK, settings.shots), np.inf)
    y, targets = signal[:, : settings.shots] + noise, signal[:, settings.shots :]
    if settings.normalise:
        scale = np.sqrt(np.mean(y**2, axis=1, keepdims=True))
        scale[scale == 0] = 1
        y, targets = y / scale, targets / scale
    _check(f"The y of regime {regime.name}", y, y.shape)
    return y, targets


def _viewed(rng: Generator, episodes: Episodes, view: View) -> Episodes:
    if view.surface is not None:
        options = [alternatives(template, view.surface) for template in episodes.template_id]
        episodes = replace(episodes, template_id=_pick(rng, options))
    if view.order == "drawn":
        return episodes
    keys = episodes.support_y if view.order == "sorted" else rng.random(episodes.support_y.shape)
    order = np.arange(BLOCK)[:, None], np.argsort(keys, axis=1, kind="stable")
    return replace(episodes, support_x=episodes.support_x[order], support_y=episodes.support_y[order])


def _pick(rng: Generator, options: Sequence[Sequence[str]]) -> Names:
    # Always one draw an episode, so the choice of templates leaves the numbers as they are.
    draws = rng.random(len(options)).tolist()
    return np.array([names[int(draw * len(names))] for names, draw in zip(options, draws, strict=True)])


def _rounded(values: Floats, decimals: Integers | int) -> Floats:
    scale = 10**decimals
    rounded: Floats = np.rint(values * scale) / scale + 0.0  # + 0.0 drops the sign of -0
    return rounded


def _check(what: str, values: Floats, shape: tuple[int, ...], limit: float = MAX_MAGNITUDE) -> None:
    if np.shape(values) != shape:
        raise InputError(f"{what} must have shape {shape}, not {np.shape(values)}.")
    if not np.abs(values).max() < limit:
        raise InputError(f"{what} must be finite and smaller than {limit}.")
