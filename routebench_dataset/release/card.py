"""The dataset card. Its YAML header is what makes `load_dataset` find the configs."""

from huggingface_hub import DatasetCardData

from routebench_dataset.files import json_sha256
from routebench_dataset.release.manifest import Manifest
from routebench_dataset.release.spec import DatasetSpec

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
