"""Reading a dataset back from a folder or the Hub, and checking it against its manifest."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, file_sha256
from routebench_dataset.release.manifest import MANIFEST, Manifest, read_manifest_file
from routebench_dataset.release.results import Check
from routebench_dataset.release.write import describe

if TYPE_CHECKING:
    from datasets import Dataset

HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)(/(?P<repo>[\w.-]+))?(@(?P<revision>.+))?")


def find_manifest(data: StrPath, name: str) -> Manifest:
    """Read a dataset's manifest, from a folder or the Hub.

    Args:
        data: The folder that `build --out` named or a Hub `NAMESPACE[@TAG]`, or the dataset's folder or
            Hub id.
        name: The dataset, such as `routebench`.

    Returns:
        Its manifest.

    Raises:
        InputError: There is no such dataset there, or a later release wrote it.
    """
    manifest = read_manifest_file(_fetch(data, name, MANIFEST))
    if manifest.name != name:
        raise InputError(f"{data} holds {manifest.name}, not {name}.")
    return manifest


def load_split(data: StrPath, name: str, config: str, split: str) -> "Dataset":
    """Read one split, from a folder or the Hub.

    Args:
        data: Where the dataset is, as for `find_manifest`.
        name: The dataset, such as `routebench`.
        config: One of its configs.
        split: One of that config's splits.

    Returns:
        The rows, in memory.

    Raises:
        InputError: There is no such split there, or its file does not match its checksum.
    """
    from datasets import Dataset

    manifest = find_manifest(data, name)
    check_choice(f"config of {name} in {data}:", config, manifest.configs)
    check_choice(f"split of {config}:", split, manifest.configs[config].splits)
    file = manifest.configs[config].splits[split].path
    path = _fetch(data, name, file)
    digest = file_sha256(path)
    if digest != manifest.files.get(file):
        raise InputError(f"{file} in {data} does not match its checksum. Build or download it again.")
    # `load_dataset` would check no hash, and would copy the whole config into its cache.
    return Dataset(pq.read_table(path), fingerprint=digest[:16])


def _fetch(data: StrPath, name: str, file: str) -> Path:
    if Path(data).is_dir():
        folder = Path(data, name) if Path(data, name).is_dir() else Path(data)
        if not (folder / file).is_file():
            raise InputError(f"{data} has no {name}/{file}. Run `routebench build --out {data}`.")
        return folder / file
    match = HUB_NAME.fullmatch(data) if isinstance(data, str) else None
    if match is None:
        raise InputError(f"There is no folder {data}.")

    from huggingface_hub import hf_hub_download

    repo = f"{match['owner']}/{match['repo'] or name}"
    try:
        return Path(hf_hub_download(repo, file, repo_type="dataset", revision=match["revision"]))
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{data} is not a folder, and the Hub gave no {file} for {repo}: {cause}") from None


def check_files(folder: Path, manifest: Manifest) -> list[Check]:
    """Compare a folder with its manifest.

    Args:
        folder: A dataset, a run or a page.
        manifest: What it should hold.

    Returns:
        The check of its checksums and, if it has configs, that of their columns and row counts.
    """
    damaged = {}
    for name, digest in manifest.files.items():
        if not (folder / name).is_file():
            damaged[name] = f"{name} is missing"
        elif file_sha256(folder / name) != digest:
            damaged[name] = f"{name} has changed"
    checks = [_check("checksums", list(damaged.values()), f"{len(manifest.files)} files match")]

    faults = []
    for config in manifest.configs.values():
        for split in config.splits.values():
            if split.path in damaged or split.path not in manifest.files:
                faults.append(f"{split.path} cannot be trusted")
                continue
            with pq.ParquetFile(folder / split.path) as file:
                if describe(file.schema_arrow) != config.features:
                    faults.append(f"{split.path} has other columns than the manifest lists")
                if file.metadata.num_rows != split.rows:
                    faults.append(f"{split.path} has {file.metadata.num_rows} rows, not {split.rows}")
    if manifest.configs:
        checks.append(_check("schema", faults, "columns and row counts match"))
    return checks


def _check(name: str, faults: list[str], success: str) -> Check:
    return {"name": name, "passed": not faults, "detail": "; ".join(faults) or success}
