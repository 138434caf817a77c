"""Building the `routebench` dataset."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from routebench_dataset.cards import ROUTEBENCH, render_card
from routebench_dataset.episodes.configs import CONFIGS
from routebench_dataset.episodes.settings import SettingsLike
from routebench_dataset.episodes.splits import DATA_VERSION, NAME, Split
from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import StrPath
from routebench_dataset.machine import usable_cores
from routebench_dataset.progress import progress, say
from routebench_dataset.release import ConfigSpec, DatasetSpec, Manifest, check_destination, write_release
from routebench_dataset.release.results import BuiltEpisodes
from routebench_dataset.release.write import check_no_loss

MAX_ROWS = 10_000_000
# Each thread holds a block in memory, and rendering holds the GIL, so more would only cost memory.
MAX_THREADS = 4


@dataclass(frozen=True)
class EpisodesPlan:
    """A build whose arguments have passed every check."""

    folder: Path
    splits: list[tuple[Split, int]]
    workers: int
    estimated_bytes: int


def build_episodes(
    out: StrPath,
    *,
    configs: Sequence[str] | None = None,
    rows: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    settings: SettingsLike = None,
    overwrite: bool = False,
) -> BuiltEpisodes:
    """Write the `routebench` dataset.

    Args:
        out: The folder that gets the subfolder `routebench`.
        configs: Build only these, and leave the folder's others as they are. By default, all.
        rows: The episodes in each split. By default, 12,000 to train on, 1,200 to validate and 4,800 to test,
            or 720 in `ambiguous`.
        seed: The seed of the data.
        workers: The threads that make episodes. The bytes do not depend on it. By default one a core, up to
            4.
        settings: A TOML file of generator and solver settings for the episodes or, in Python, a `Settings`.
        overwrite: Replace what was built here with other settings.

    Returns:
        The folder, with the rows of each split that was written.

    Raises:
        InputError: An argument is unknown or out of range, the folder is not ours or holds other rows, or
            the disk is too small.
    """
    plan = plan_episodes(
        out, configs=configs, rows=rows, seed=seed, workers=workers, settings=settings, overwrite=overwrite
    )
    by_config: dict[str, list[tuple[Split, int]]] = {}
    for split, count in plan.splits:
        by_config.setdefault(split.config, []).append((split, count))

    with progress(NAME, sum(count for _, count in plan.splits), " rows") as bar:

        def tables(split: Split, count: int) -> Iterator[pa.Table]:
            for table in split.tables(count, plan.workers):
                yield table
                bar.update(len(table))

        specs = [
            ConfigSpec(
                name=name,
                summary=CONFIGS[name].summary,
                schema=splits[0][0].schema,
                splits={split.split: partial(tables, split, count) for split, count in splits},
                seed=int(seed),
                parameters={"settings": splits[0][0].settings.model_dump(mode="json")},
            )
            for name, splits in by_config.items()
        ]
        manifest = write_release(plan.folder, DATASET, specs)

    written = {name: manifest.configs[name].splits for name in by_config}
    paths = [plan.folder / split.path for splits in written.values() for split in splits.values()]
    return {
        "name": NAME,
        "folder": str(plan.folder),
        "configs": {name: {key: split.rows for key, split in held.items()} for name, held in written.items()},
        "rows": sum(count for _, count in plan.splits),
        "bytes": sum(path.stat().st_size for path in paths),
    }


def plan_episodes(
    out: StrPath,
    *,
    configs: Sequence[str] | None,
    rows: int | None,
    seed: int,
    workers: int | None,
    settings: SettingsLike,
    overwrite: bool = False,
) -> EpisodesPlan:
    """Refuse whatever `build_episodes` would refuse, without writing anything."""
    names = [configs] if isinstance(configs, str) else list(dict.fromkeys(configs or CONFIGS))
    for name in names:
        check_choice("config", name, CONFIGS)
    if rows is not None:
        check_integer("The number of rows", rows, 1, MAX_ROWS)
    if workers is not None:
        check_integer("The number of workers", workers, 1)
    splits = []
    for name, split in [(config, split) for config in names for split in CONFIGS[config].splits]:
        try:
            splits.append(
                (Split(name, split, seed, settings), int(rows or CONFIGS[name].default_rows(split)))
            )
        except InputError as error:
            if configs or not CONFIGS[name].in_doubt:
                raise
            say(f"{name} is left out. {error}")
    folder = Path(out, NAME)
    if (earlier := check_destination(folder, NAME)) and not overwrite:
        lost = (split.config for split, count in splits if not _keeps(earlier, split, count))
        check_no_loss(folder, list(dict.fromkeys(lost)))
    needed = round(sum(split.row_bytes() * count for split, count in splits))
    free = shutil.disk_usage(next(path for path in (folder, *folder.resolve().parents) if path.exists())).free
    if needed > free:
        raise InputError(
            f"This build needs about {needed / 1e6:,.0f} MB, and {out} has {free / 1e6:,.0f} MB free. "
            "Ask for fewer rows or configs, or choose another --out."
        )
    return EpisodesPlan(folder, splits, min(workers or usable_cores(), MAX_THREADS), needed)


def _keeps(earlier: Manifest, split: Split, rows: int) -> bool:
    """Whether a split has every row that the folder has of it. More rows begin with the same ones."""
    if (record := earlier.configs.get(split.config)) is None or split.split not in record.splits:
        return True
    then, now = record.parameters["settings"], split.settings.model_dump(mode="json")
    return (
        (record.seed, record.data_version) == (split.seed, DATA_VERSION)
        and record.splits[split.split].rows <= rows
        and all(now.get(name) == value for name, value in then.items())  # a later release may add settings
    )


def card(configs: Mapping[str, Mapping[str, Any]]) -> str:
    """The card of a release that holds `configs`, as its manifest records them."""
    # Configs with the same settings share a column of the parameter table.
    columns: list[tuple[list[str], Mapping[str, Any]]] = []
    for name, config in configs.items():
        settings = config["parameters"]["settings"]
        if all(settings != known for _, known in columns):
            columns.append(([], settings))
        next(names for names, known in columns if known == settings).append(name)
    return render_card("episodes", {"configs": configs, "columns": columns}, ROUTEBENCH)


DATASET = DatasetSpec(
    name=NAME,
    title="RouteBench",
    version=DATA_VERSION,
    default_config="pairwise",
    card=lambda manifest: card(manifest.model_dump()["configs"]),
    tags=("in-context-learning", "regression", "interpretability"),
    tasks=("text-generation", "tabular-regression"),
)
