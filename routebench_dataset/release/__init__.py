"""Parquet folders with cards and manifests, on disk and on the Hub. Nothing here depends on a benchmark."""

from routebench_dataset.release.load import check_files, find_manifest, load_split
from routebench_dataset.release.manifest import ConfigRecord, ConfigSpec, DatasetSpec, Manifest, read_manifest
from routebench_dataset.release.write import check_destination, write_release

__all__ = [
    "ConfigRecord",
    "ConfigSpec",
    "DatasetSpec",
    "Manifest",
    "check_destination",
    "check_files",
    "find_manifest",
    "load_split",
    "read_manifest",
    "write_release",
]
