"""A split's rows: drawn, solved and rendered, or read from a built dataset."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
import pyarrow as pa

from routebench_dataset.episodes import ambiguous
from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.batch import to_column
from routebench_dataset.episodes.configs import CONFIGS, RowGroup, cycle
from routebench_dataset.episodes.draw import BLOCK, EXTRA_QUERIES, cycle_length, draw_block
from routebench_dataset.episodes.prompts import render_all
from routebench_dataset.episodes.registry import REGIMES, solve
from routebench_dataset.episodes.settings import SettingsLike, at_paper_scale, at_scale_of, settings_for
from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import StrPath
from routebench_dataset.machine import usable_cores
from routebench_dataset.release import find_manifest, load_split
from routebench_dataset.release.manifest import ConfigRecord
from routebench_dataset.statistics import Floats

if TYPE_CHECKING:
    from datasets import Dataset


NAME = "routebench"
DATA_VERSION = "1.0.0"


class Split:
    """The rows of one split, without end. A row depends on these arguments and its index alone.

    Without `prompts`, the columns `prompt` and `completion` are null, and the rows take less time to make.
    """

    def __init__(
        self, config: str, split: str, seed: int = 0, settings: SettingsLike = None, *, prompts: bool = True
    ) -> None:
        check_integer("The seed", seed, 0)
        self.config, self.split, self.seed, self.prompts = config, split, int(seed), prompts
        self.settings = settings_for(config, settings)
        self.groups = cycle(config, split, self.settings)
        self.schema = _schema(self.settings.solvers)
        self.queries = 1 if split == "train" else 1 + EXTRA_QUERIES
        self.block_rows = BLOCK * cycle_length(self.groups)
        self.in_doubt = CONFIGS[config].in_doubt
        if self.in_doubt:
            from routebench_dataset.episodes.bayes import check_applies

            for group in self.groups:
                check_applies(group.settings, group.settings.shots)
            self.schema = pa.unify_schemas([self.schema, pa.schema(ambiguous.COLUMNS)])
            self.block_rows = len(ambiguous.LOG_ODDS) * len(self.groups[::2])

    def row_bytes(self) -> float:
        """About what a row takes in Parquet, a little over. The rates are measured on default builds."""
        shots = np.mean([group.settings.shots for group in self.groups])
        shown = (shots + 1) * (self.settings.dimensions + 1)
        answered = self.queries * (2 * self.settings.dimensions + 10 * (len(self.settings.solvers) + 1))
        return float(5.6 * shown + answered + 100)

    def table(self, rows: int, workers: int = 1) -> pa.Table:
        """The first `rows` rows."""
        return pa.concat_tables(self.tables(rows, workers))

    def tables(self, rows: int, workers: int = 1) -> Iterator[pa.Table]:
        """The first `rows` rows, a block at a time. Threads, so that workers see what users registered."""
        with ThreadPoolExecutor(workers) as pool:
            ahead: deque[Future[pa.Table]] = deque()
            for block in range(-(-rows // self.block_rows)):
                ahead.append(pool.submit(self._block, block, rows))
                if len(ahead) >= workers:  # `pool.map` would run ahead of the reader without bound
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _block(self, block: int, rows: int) -> pa.Table:
        draw, groups = (
            (ambiguous.pick_block, self.groups[::2]) if self.in_doubt else (draw_block, self.groups)
        )
        batches = draw(self.groups, (self.seed, self.config, self.split), block, self.queries)
        places = [(group, place) for group in groups for place in range(len(group.rows))]
        batches = [batch[batch.index < rows] for batch in batches]
        tables = [self._table(batch, *at) for batch, at in zip(batches, places, strict=True) if len(batch)]
        return pa.concat_tables(tables).take(np.argsort(np.concatenate([batch.index for batch in batches])))

    def _table(self, episodes: Episodes, group: RowGroup, place: int) -> pa.Table:
        _, view = group.rows[place]
        where = f"{self.config}/{self.split}/{self.seed}"
        paired = len(group.rows) > 1
        labels = {
            "config": self.config,
            "split": self.split,
            "contrast": group.contrast.name,
            "variant": view.name,
        }
        answers = solve(episodes.support_x, episodes.support_y, episodes.query_x, group.settings)
        texts = render_all(episodes) if self.prompts else [(None, None)] * len(episodes)
        prompts, completions = zip(*texts, strict=True)
        columns = {name: [label] * len(episodes) for name, label in labels.items()} | {
            "regime": episodes.regime.tolist(),
            "oracle_route": [REGIMES[name].route for name in episodes.regime],
            "id": [f"{where}/{index}" for index in episodes.index],
            "pair_id": [f"{where}/{index - place}" if paired else None for index in episodes.index],
            "template_id": episodes.template_id.tolist(),
            "decimals": episodes.decimals,
            "prompt": prompts,
            "completion": completions,
            "support_x": to_column(episodes.support_x),
            "support_y": to_column(episodes.support_y),
            "query_x": to_column(episodes.query_x[:, 0]),
            "target": episodes.targets[:, 0],
            "solver_predictions": _struct({name: array[:, 0] for name, array in answers.items()}),
            "extra_query_x": to_column(episodes.query_x[:, 1:]),
            "extra_targets": to_column(episodes.targets[:, 1:]),
            "extra_solver_predictions": _struct({name: array[:, 1:] for name, array in answers.items()}),
        }
        if self.in_doubt:
            columns |= ambiguous.posterior_columns(episodes, group)
        return pa.table(columns, schema=self.schema)


def _schema(solvers: Sequence[str]) -> pa.Schema:
    """The columns. They are the same in every config, but that `ambiguous` adds some."""
    text, number = pa.string(), pa.float64()
    vector = pa.list_(number)
    return pa.schema(
        {
            "id": text,
            "config": text,
            "split": text,
            "contrast": text,
            "regime": text,
            "oracle_route": text,
            "variant": text,
            "pair_id": text,
            "template_id": text,
            "decimals": pa.int64(),
            "prompt": text,
            "completion": text,
            "support_x": pa.list_(vector),
            "support_y": vector,
            "query_x": vector,
            "target": number,
            "solver_predictions": pa.struct(dict.fromkeys(solvers, number)),
            "extra_query_x": pa.list_(vector),
            "extra_targets": vector,
            "extra_solver_predictions": pa.struct(dict.fromkeys(solvers, vector)),
        }
    )


def _struct(fields: dict[str, Floats]) -> pa.StructArray:
    return pa.StructArray.from_arrays([to_column(values) for values in fields.values()], list(fields))


def load_table(
    config: str,
    split: str,
    data: StrPath | None = None,
    limit: int | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
    *,
    prompts: bool = True,
) -> pa.Table:
    """One split: from `data` if given, else the rows that a default build with this seed would hold.

    `limit` keeps at most that many of the first rows. They are balanced, and no pair is cut in two.
    Without `prompts`, rows that have to be made are not rendered as text.
    """
    if limit is not None:
        check_integer("The limit", limit, 1)
    if data is None:
        # One row past the limit shows whether the limit falls inside a pair.
        source, rows = (
            Split(config, split, seed, settings, prompts=prompts),
            CONFIGS[config].default_rows(split),
        )
        table = source.table(
            rows if limit is None else min(rows, limit + 1), usable_cores() if source.in_doubt else 1
        )
    elif settings is not None:
        raise InputError(f"The rows in {data} have their own settings. Give the data or settings, not both.")
    else:
        table = load_split(data, NAME, config, split).with_format("arrow")[:]
    if limit is None or limit >= len(table):
        return table
    # The row past the limit may belong to a pair that starts before it.
    pair = table["pair_id"][limit].as_py()
    rows = limit if pair is None else table["pair_id"].index(pair).as_py()
    if not rows:
        raise InputError(f"A limit of {limit} holds no whole pair of {config}. Raise it.")
    return table[:rows]


def load_episodes(
    config: str,
    split: str,
    data: StrPath | None = None,
    limit: int | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
) -> "Dataset":
    """`load_table`, as a `Dataset`."""
    from datasets import Dataset

    # Without a fingerprint, `Dataset` would hash the whole table.
    return Dataset(load_table(config, split, data, limit, seed, settings), fingerprint=uuid4().hex[:16])


def stored_config(config: str, data: StrPath) -> ConfigRecord:
    """What the manifest in `data` records of a config."""
    configs = find_manifest(data, NAME).configs
    check_choice(f"config of {NAME} in {data}:", config, configs)
    return configs[config]


def check_stored_seed(config: str, data: StrPath | None, seed: int) -> None:
    """Refuse a seed that has no effect, since the rows come from `data`. 0 is the default."""
    if data is not None and seed and seed != (stored := stored_config(config, data).seed):
        raise InputError(
            f"The seed {seed} has no effect: {data} holds rows of seed {stored}. "
            "Give the data or a seed, not both."
        )


def suite_splits(config: str, data: StrPath | None = None) -> list[tuple[str, str]]:
    """The (config, split) pairs that a config's full row of results needs, of those that `data` holds."""
    check_choice("config", config, CONFIGS)
    splits: list[tuple[str, str]] = [
        (config, split) for split in ("test", "test_ood") if split in CONFIGS[config].splits
    ]
    if at_paper_scale(config) != "pairwise":
        return splits
    paired = [at_scale_of(config, name) for name in ("nuisance", "regime_swap")]
    if data is not None:
        held = {
            name: record.parameters["settings"] for name, record in find_manifest(data, NAME).configs.items()
        }
        paired = [name for name in paired if name in held and held[name] == held.get(config)]
    return splits + [(name, "test") for name in paired]
