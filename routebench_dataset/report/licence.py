"""The licence that a card states. A model that is made from another follows that one's, or states none."""

import re
from pathlib import Path

from huggingface_hub import metadata_load

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_config
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, pretrained_checkpoint
from routebench_dataset.models.location import Location
from routebench_dataset.release.manifest import CARD
from routebench_dataset.release.retry import raise_time_limit

OUR_LICENCE = {"license": "apache-2.0"}


def licence_of_run(folder: Path) -> dict[str, str]:
    """The header's fields for a run: its base's if it is an adapter, and ours if it began from scratch."""
    if not (path := folder / FINAL_MODEL / ADAPTER_CONFIG).is_file():
        return OUR_LICENCE
    config = read_config(path)
    name, commit = config.get("base_model_name_or_path") or "", config.get("revision")
    try:
        return licence_of(Location(name, revision=commit) if commit else pretrained_checkpoint(name).location)
    except InputError:  # its folder has moved
        return {}


def licence_of(base: Location) -> dict[str, str]:
    """The licence in a model's card. Empty if it has none, or the card cannot be fetched or read."""
    try:
        card = base.find(CARD)
        header = (metadata_load(card) if card else None) or {}
    except Exception as error:  # anyone may have written the card
        raise_time_limit(error)
        return {}
    fields = {name: header[name] for name in ("license", "license_name", "license_link") if header.get(name)}
    link = str(fields.get("license_link", ""))
    if link and not re.match("https?://", link):  # a file of the base's repo
        del fields["license_link"]
        if not Path(base.root).is_dir():
            fields["license_link"] = (
                f"https://huggingface.co/{base.root}/blob/{base.revision or 'main'}/{link}"
            )
    return fields if "license" in fields else {}
