"""The dataset card. Its YAML header is what makes `load_dataset` find the configs."""

from huggingface_hub import DatasetCardData

from routebench_dataset.files import json_sha256
from routebench_dataset.release.manifest import Manifest
from routebench_dataset.release.spec import DatasetSpec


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
    header = DatasetCardData(
        pretty_name=dataset.title,
        license="apache-2.0",
        language=["en"],
        tags=["synthetic", *dataset.tags],
        configs=configs,
        dataset_info=infos,
    )
    return f"---\n{header.to_yaml()}\n---\n\n{dataset.card(manifest).strip()}\n"
