"""Drawing episodes, and the endless training stream, which shares none with a stored split.

Each group of a split's cycle is drawn `BLOCK` episodes at a time, from a generator seeded by a hash of their
position. Whole blocks are always drawn, so a row never depends on how many rows are asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.configs import CONFIGS, RowGroup, View, cycle
from routebench_dataset.episodes.prompts import (
    DECIMALS,
    MAX_MAGNITUDE,
    SEEN,
    TEMPLATES,
    alternatives,
    render_all,
)
from routebench_dataset.episodes.regimes import Inputs
from routebench_dataset.episodes.registry import Regime
from routebench_dataset.episodes.settings import Settings, SettingsLike, settings_for
from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import json_sha256
from routebench_dataset.statistics import Floats, Integers, Names

if TYPE_CHECKING:
    from datasets import IterableDataset

BLOCK = 50
EXTRA_QUERIES = 16
# BLAS and libm differ between CPUs in the last bit. Rounding hides that.
TARGET_DECIMALS = 6
# `Stream.dataset` gives each DataLoader worker a separate range of rows, too long ever to run out.
LANES = 240
LANE_ROWS = 1 << 40


class Stream:
    """Episodes by index. The regimes take turns, so any run of rows is balanced to within one row.

    Args:
        config: A config with a `train` split.
        seed: Streams with other seeds share no episode.
        settings: Changes to the config's settings, as a `Settings` or a TOML file.
        templates: The keys of `TEMPLATES` to pick among. By default, those of the `train` split.
        regimes: Only these of the config's regimes. By default, all.
        queries: How many are drawn on each support.

    Raises:
        InputError: A name is unknown, a number is out of range, or no regime or template is left.
    """

    def __init__(
        self,
        config: str = "pairwise",
        seed: int = 0,
        settings: SettingsLike = None,
        *,
        templates: Sequence[str] = SEEN,
        regimes: Sequence[str] | None = None,
        queries: int = 1,
    ) -> None:
        check_choice("training config", config, [name for name in CONFIGS if "train" in CONFIGS[name].splits])
        check_integer("The seed", seed, 0)
        check_integer("queries", queries, 1)
        self.config, self.seed, self.templates, self.queries = config, int(seed), tuple(templates), queries
        self.settings = settings_for(config, settings)
        groups = cycle(config, "train", self.settings)
        for name in templates:
            check_choice("template", name, TEMPLATES)
        for name in regimes or ():
            check_choice(f"regime of {config}:", name, [group.rows[0][0].name for group in groups])
        self._groups = [group for group in groups if regimes is None or group.rows[0][0].name in regimes]
        if not self._groups or not templates:
            raise InputError("A stream needs at least one regime and one template.")
        self._block_rows = BLOCK * len(self._groups)
        self._latest: tuple[int, Episodes] | None = None

    def take(self, start: int, rows: int) -> Episodes:
        """Draw consecutive episodes.

        Args:
            start: The index of the first.
            rows: How many.

        Returns:
            The episodes, as plain arrays.

        Raises:
            InputError: `start` is negative, or `rows` is less than 1.
        """
        check_integer("start", start, 0)
        check_integer("The number of rows", rows, 1)
        size, stop = self._block_rows, start + rows
        blocks = range(start // size, -(-stop // size))
        return Episodes.join([self._block(b)[max(start - b * size, 0) : stop - b * size] for b in blocks])

    def batches(self, size: int, *, step: int = 0, rank: int = 0, world_size: int = 1) -> Iterator[Episodes]:
        """Draw one process's batches. At each step the processes together hold the next rows.

        Args:
            size: The episodes in a batch.
            step: The step to start or resume at.
            rank: This process's number, from 0.
            world_size: The number of processes.

        Returns:
            An endless iterator.

        Raises:
            InputError: The rank is not below the world size.
        """
        _check_rank(rank, world_size)
        return (self.take((turn * world_size + rank) * size, size) for turn in count(step))

    def dataset(self, *, rank: int = 0, world_size: int = 1) -> "IterableDataset":
        """Render the stream for `SFTTrainer`. No two processes or DataLoader workers get the same row.

        Args:
            rank: This process's number, from 0.
            world_size: The number of processes.

        Returns:
            Endless rows with `id`, `contrast`, `regime`, `template_id`, `prompt` and `completion`.

        Raises:
            InputError: The rank is not below the world size.
        """
        from datasets import Features, IterableDataset, Value

        _check_rank(rank, world_size)
        columns = ("id", "contrast", "regime", "template_id", "prompt", "completion")
        features = Features(dict.fromkeys(columns, Value("string")))
        lanes = list(range(rank * LANES, (rank + 1) * LANES))
        return IterableDataset.from_generator(self._rows, features, gen_kwargs={"lanes": lanes})

    def _rows(self, lanes: list[int]) -> Iterator[dict[str, str]]:
        for block in count(lanes[0] * LANE_ROWS // self._block_rows):
            episodes = self._block(block)
            for row, (prompt, completion) in enumerate(render_all(episodes)):
                yield {
                    "id": f"{self.config}/stream/{self.seed}/{episodes.index[row]}",
                    "contrast": str(episodes.contrast[row]),
                    "regime": str(episodes.regime[row]),
                    "template_id": str(episodes.template_id[row]),
                    "prompt": prompt,
                    "completion": completion,
                }

    def _block(self, block: int) -> Episodes:
        latest = self._latest
        if latest is None or latest[0] != block:
            key = self.seed, self.config, "stream"
            episodes = Episodes.join(draw_block(self._groups, key, block, self.queries, self.templates))
            self._latest = latest = block, episodes[np.argsort(episodes.index)]
        return latest[1]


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


def _check_rank(rank: int, world_size: int) -> None:
    check_integer("world_size", world_size, 1)
    check_integer("rank", rank, 0, world_size - 1)
