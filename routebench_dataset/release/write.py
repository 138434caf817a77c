"""Writing a dataset so that the earlier one stays whole, whenever the build dies."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import DatasetCardData

from routebench_dataset.errors import InputError
from routebench_dataset.files import MOVE_AWAY, StrPath, file_sha256, flush_to_disk, json_sha256, write_text
from routebench_dataset.locks import locked
from routebench_dataset.release.manifest import (
    CARD,
    MANIFEST,
    ConfigRecord,
    ConfigSpec,
    DatasetSpec,
    Manifest,
    SplitRecord,
    earlier_manifest,
    read_manifest,
    read_manifest_file,
)

SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")
"""The bounds of the Hub's size categories, each ten times the one before."""


def size_category(rows: int) -> str:
    passed = len(str(rows)) - len("999")
    return "n<1K" if passed < 1 else f"{SIZES[passed - 1]}<n<{SIZES[passed]}"


def render_card(dataset: DatasetSpec, manifest: Manifest) -> str:
    configs, infos = [], []
    for name, config in manifest.configs.items():
        # `datasets` keys its cache on this header. Without the hash it serves a rebuilt folder's old rows.
        content = json_sha256([manifest.files[split.path] for split in config.splits.values()])
        entry = {
            "config_name": name,
            "description": f"{config.summary} (content {content[:16]})",
            "data_files": [{"split": key, "path": split.path} for key, split in config.splits.items()],
        }
        configs.append(entry | {"default": True} if name == dataset.default_config else entry)
        infos.append({"config_name": name, "features": config.features})
    rows = sum(split.rows for config in manifest.configs.values() for split in config.splits.values())
    header = DatasetCardData(
        pretty_name=dataset.title,
        license="apache-2.0",
        language=["en"],
        language_creators=["machine-generated"],
        task_categories=list(dataset.tasks),
        size_categories=[size_category(rows)],
        tags=["synthetic", *dataset.tags],
        configs=configs,
        dataset_info=infos,
    )
    return f"---\n{header.to_yaml()}\n---\n\n{dataset.card(manifest).strip()}\n"


# Keeps memory flat, and row groups far below the size that the Hub's viewer refuses.
ROWS_PER_GROUP = 1024


def write_split(path: Path, config: ConfigSpec, split: str) -> int:
    """Write a split and return its row count."""
    rows = 0
    options = {"compression": "zstd", **config.parquet_options}
    with pq.ParquetWriter(path, config.schema, **options) as writer:
        for group in _regroup(config.splits[split]()):
            writer.write_table(group)
            rows += len(group)
    return rows


def describe(schema: pa.Schema) -> list[dict[str, Any]]:
    """A schema as a card's `dataset_info` lists it. `datasets` casts to this list, so it must be derived."""
    from datasets import Features

    features: list[dict[str, Any]] = Features.from_arrow_schema(schema)._to_yaml_list()
    return features


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: pa.Table | None = None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= ROWS_PER_GROUP:
            yield pending.slice(0, ROWS_PER_GROUP).combine_chunks()
            pending = pending.slice(ROWS_PER_GROUP)
    if pending is not None and len(pending):
        yield pending.combine_chunks()


# Writing a release so that the earlier one stays whole, whenever the build dies.
#
# Everything is first written to a staging folder beside the release. Saving the staged manifest is the point
# of no return: before it nothing has changed, and after it only renames are left, which the next build finishes
# if this one cannot. Data files are named by content, so new ones move in beside the old, and the card, which
# is all that `load_dataset` reads, switches from one whole set to the other in a single rename.

NAME_DIGITS = 12  # of its hash, in a data file's name
DATA_FILES = f"*/*-{'[0-9a-f]' * NAME_DIGITS}.parquet"


def write_release(
    folder: StrPath, dataset: DatasetSpec, configs: Sequence[ConfigSpec], *, drop: Collection[str] = ()
) -> Manifest:
    """Write configs into a dataset's folder, with its card and manifest. Its other configs stay as they are.

    Args:
        folder: A new or empty folder, or an earlier release of this dataset.
        dataset: What the configs share.
        configs: Those to add or replace.
        drop: The names of earlier configs to remove.

    Returns:
        The folder's new manifest.

    Raises:
        InputError: `check_destination` refuses the folder, or it cannot be written. Nothing has then changed.
    """
    folder = Path(folder).resolve()
    staging = _staging(folder)
    with _locked(folder):
        _finish(folder)
        earlier = _earlier_release(folder, dataset.name) or Manifest(name=dataset.name)
        try:
            staging.mkdir(parents=True)
            _stage(staging, dataset, configs, earlier, drop).save(staging / MANIFEST)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"Cannot write {folder}: {cause}. Nothing in it has changed.") from None
        finally:
            _finish(folder)
        return read_manifest(folder)


def check_destination(folder: StrPath, name: str) -> Manifest | None:
    """Refuse a folder that a dataset may not be built onto.

    Args:
        folder: Where it would go.
        name: The dataset's name.

    Returns:
        The manifest of the release that is there now, or None if the folder is free.

    Raises:
        InputError: The folder holds something else, its card has been edited, or another build is writing it.
    """
    folder = Path(folder).resolve()
    if _staging(folder).exists():  # otherwise there is no build to wait for, and a check writes nothing
        with _locked(folder):
            _finish(folder)
    return _earlier_release(folder, name)


def check_no_loss(folder: Path, lost: Sequence[str]) -> None:
    """Refuse a build that would replace or remove the configs `lost`, which it would not make again."""
    if lost:
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        raise InputError(
            f"{folder} holds {lost[0]}{more} from a build with other settings, which this one would replace. "
            "Choose another --out, or pass --overwrite."
        )


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """An empty folder that is removed on leaving. What a kill leaves there, the next call removes."""
    with locked(
        path.with_name(f".{path.name}.lock"), busy=f"Another command is writing {path}. Wait for it."
    ):
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def finish_build(folder: Path) -> None:
    """Do the last renames of a build that died during them, so that the card and the manifest agree."""
    folder = folder.resolve()
    if (_staging(folder) / MANIFEST).exists():
        with _locked(folder):
            _finish(folder)


def _earlier_release(folder: Path, name: str) -> Manifest | None:
    manifest, card = earlier_manifest(folder, name), folder / CARD
    if manifest and card.exists() and file_sha256(card) != manifest.files.get(CARD):
        raise InputError(f"{card} has been edited, and a build would overwrite it. {MOVE_AWAY}")
    return manifest


def _stage(
    staging: Path,
    dataset: DatasetSpec,
    configs: Sequence[ConfigSpec],
    earlier: Manifest,
    drop: Collection[str],
) -> Manifest:
    records = {name: record for name, record in earlier.configs.items() if name not in drop}
    hashes = dict(earlier.files)
    for config in configs:
        splits = {}
        (staging / config.name).mkdir()
        for split in config.splits:
            draft = staging / config.name / split
            rows = write_split(draft, config, split)
            flush_to_disk(draft)
            digest = file_sha256(draft)
            path = f"{config.name}/{split}-{digest[:NAME_DIGITS]}.parquet"
            draft.rename(staging / path)
            hashes[path] = digest
            splits[split] = SplitRecord(path=path, rows=rows)
        records[config.name] = ConfigRecord(
            summary=config.summary,
            data_version=dataset.version,
            seed=config.seed,
            parameters=dict(config.parameters),
            features=describe(config.schema),
            splits=splits,
        )
    files = {
        split.path: hashes[split.path] for record in records.values() for split in record.splits.values()
    }
    manifest = Manifest(name=dataset.name, configs=records, files=files)
    write_text(staging / CARD, render_card(dataset, manifest))
    manifest.files[CARD] = file_sha256(staging / CARD)
    return manifest


def _finish(folder: Path) -> None:
    """Move a fully staged release into place, or discard a partly staged one. Safe to repeat."""
    staging = _staging(folder)
    if (staging / MANIFEST).exists():
        files = read_manifest_file(staging / MANIFEST).files
        earlier = read_manifest(folder).files if (folder / MANIFEST).exists() else {}
        for name in sorted(files, key=lambda name: name == CARD):
            if (staging / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)
        (staging / MANIFEST).replace(folder / MANIFEST)
        for path in (folder / name for name in earlier.keys() - files.keys()):
            path.unlink(missing_ok=True)
            if path.parent.is_dir() and not any(path.parent.iterdir()):
                path.parent.rmdir()
    shutil.rmtree(staging, ignore_errors=True)


def _staging(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.staging")


def _locked(folder: Path) -> AbstractContextManager[None]:
    busy = f"Another build is writing {folder}. Wait for it to finish."
    return locked(folder.with_name(f".{folder.name}.lock"), busy=busy)
