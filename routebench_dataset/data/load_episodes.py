"""RouteBench rows for a command that needs them: from a release, or made on the spot."""

from typing import TYPE_CHECKING

import pyarrow as pa

from routebench_dataset.episodes.configs import CONFIGS, DEFAULT_ROWS
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.episodes.scale import at_paper_scale, at_scale_of
from routebench_dataset.episodes.settings import SettingsLike
from routebench_dataset.episodes.splits import NAME, Split
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, json_sha256
from routebench_dataset.release import find_manifest, load_split

if TYPE_CHECKING:
    from datasets import Dataset


def load_episodes(
    config: str,
    split: str,
    data: StrPath | None = None,
    limit: int | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
) -> "Dataset":
    """One split: from `data` if given, else the rows that a default build with this seed would hold.

    `limit` keeps at most that many of the first rows. They are balanced, and no pair is cut in two.
    """
    from datasets import Dataset

    if limit is not None:
        check_whole("The limit", limit, 1)
    if data is None:
        source = Split(config, split, seed, settings)
        rows = DEFAULT_ROWS[split]
        # One row past the limit shows whether the limit falls inside a pair.
        table = source.table(rows if limit is None else min(rows, limit + 1))
        fingerprint = json_sha256([config, split, source.settings.model_dump(), table["target"].to_pylist()])
        dataset = Dataset(table, fingerprint=fingerprint[:16])
    elif settings is not None:
        raise InputError(f"The rows in {data} have their own settings. Give the data or settings, not both.")
    else:
        dataset = load_split(data, NAME, config, split)
    if limit is None or limit >= len(dataset):
        return dataset
    return dataset.select(range(_whole_groups(dataset.data["pair_id"], limit, config)))


def check_stored_seed(config: str, data: StrPath | None, seed: int) -> None:
    """Refuse a seed whose only work would be to make rows that `data` already holds. 0 is the default."""
    if data is None or not seed:
        return
    configs = find_manifest(data, NAME).configs
    check_choice(f"config of {NAME} in {data}:", config, configs)
    if seed != configs[config].seed:
        raise InputError(
            f"The seed {seed} has no effect: {data} holds rows of seed {configs[config].seed}. "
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


def _whole_groups(pair_ids: pa.ChunkedArray, limit: int, config: str) -> int:
    cut = pair_ids[limit].as_py()
    rows = limit if cut is None else pair_ids.index(cut).as_py()
    if not rows:
        raise InputError(f"A limit of {limit} holds no whole pair of {config}. Raise it.")
    return int(rows)
