"""Does a folder still hold what its manifest says?"""

from pathlib import Path

import pyarrow.parquet as pq

from routebench_dataset.files import file_sha256
from routebench_dataset.release.manifest import Manifest
from routebench_dataset.release.parquet import describe
from routebench_dataset.results.verify import Check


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
