"""The endless training stream. It shares no episode with any stored split."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.configs import CONFIGS, cycle
from routebench_dataset.episodes.draw import BLOCK, check_whole, draw_block
from routebench_dataset.episodes.settings import SettingsLike, settings_for
from routebench_dataset.episodes.templates import SEEN, TEMPLATES
from routebench_dataset.episodes.text import render_all
from routebench_dataset.errors import InputError, check_choice

if TYPE_CHECKING:
    from datasets import IterableDataset

# `Stream.dataset` gives each DataLoader worker a stretch of its own, too long ever to run out.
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
        check_whole("The seed", seed, 0)
        check_whole("queries", queries, 1)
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
        check_whole("start", start, 0)
        check_whole("The number of rows", rows, 1)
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


def _check_rank(rank: int, world_size: int) -> None:
    check_whole("world_size", world_size, 1)
    check_whole("rank", rank, 0, world_size - 1)
