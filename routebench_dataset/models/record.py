"""A model's record: the rules that it was trained on, and its base. Every way of asking a model reads it.

It is stored in the config that `from_pretrained` reads, so a cache and a loaded model have it too. Importing
this loads no torch.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from routebench_dataset import migrate
from routebench_dataset.errors import InputError
from routebench_dataset.files import public_name, read_config, write_json, write_text
from routebench_dataset.formats import Format
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, CONFIG, Location
from routebench_dataset.models.identity import Origin
from routebench_dataset.rules import RuleSet
from routebench_dataset.rules.documents import DocumentSettings

KEY = "routebench"
RECORD = "routebench.json"
"""The rules alone. Earlier releases read only this file, and would ask about other rules without it."""


@dataclass(frozen=True)
class TrainingRules:
    rules: RuleSet
    """The whole rule set. Categories past the first `categories` are the untrained control."""
    categories: int
    documents: DocumentSettings | None = None
    """How the training documents were made, or None if that is not known."""

    def save(self, folder: Path) -> None:
        values = {
            "format_version": Format.TAUGHT_RULES.version,
            "categories": self.categories,
            "rules": self.rules.to_json(),
        }
        write_text(folder / RECORD, json.dumps(values))


@dataclass(frozen=True)
class ModelRecord:
    """The empty record is that of a model that was trained on no rules, as far as anything shows."""

    training_rules: TrainingRules | None = None
    base: Origin | None = None
    """What an adapter was trained on, or an export merged into."""
    adapter: bool = False
    doubt: str | None = None
    """Why the model may have been trained on rules that cannot be read, as a sentence."""

    def save(self, folder: Path) -> None:
        """Add it to the config of the adapter or the merged model that has been saved in `folder`."""
        if (path := folder / ADAPTER_CONFIG).is_file():
            config = read_config(path)
            # PEFT drops a key that it does not know, with a warning. It keeps this table, and reads it only
            # for an adapter that has no task type.
            config["auto_mapping"] = (config.get("auto_mapping") or {}) | {KEY: self.to_json()}
        else:
            config = read_config(path := folder / CONFIG)
            for part in (config, config.get("text_config") or {}):  # a text class loads only the latter
                part[KEY] = self.to_json()
        write_json(path, config)
        if self.training_rules:
            self.training_rules.save(folder)

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = {"format_version": Format.MODEL_RECORD.version}
        if self.base:
            values["base"] = asdict(replace(self.base, name=public_name(self.base.name)))
        if trained := self.training_rules:
            values |= {
                "categories": trained.categories,
                "documents": trained.documents and asdict(trained.documents),
                "rules": json.dumps(trained.rules.to_json()),  # a config is written with one line a value
            }
        return values

    @classmethod
    def from_json(cls, values: Any, source: object) -> Self:
        try:
            Format.MODEL_RECORD.check(values["format_version"], source)
            base = Origin(**values["base"]) if "base" in values else None
            if "rules" not in values:
                return cls(None, base)
            rules = RuleSet.from_json(json.loads(values["rules"]))
            documents = values["documents"] and DocumentSettings(**values["documents"])
            return cls(TrainingRules(rules, values["categories"], documents), base)
        except (KeyError, TypeError, json.JSONDecodeError):
            raise InputError(f"The {KEY!r} entry in the config of {source} is damaged.") from None


def read_record(location: Location) -> ModelRecord:
    """The record of the adapter or the model at `location`. No weights are downloaded."""
    if path := location.find(ADAPTER_CONFIG):
        return adapter_record(read_config(path), location)
    return pretrained_record(read_config(location.require(CONFIG)), location)


def adapter_record(config: Mapping[str, Any], location: Location | None = None) -> ModelRecord:
    """From an adapter's config, and from its files at `location` if it is not a loaded one."""
    name = str(config.get("base_model_name_or_path") or "")
    if stored := (config.get("auto_mapping") or {}).get(KEY):
        record = ModelRecord.from_json(stored, location or "this adapter")
    elif location:
        record = migrate.adapter_record(location)
    else:  # PEFT sets the inference mode of an adapter that it loads, and not of one that is being trained
        doubt = "This adapter was loaded without the file that holds its rules. Give its folder or Hub id."
        record = ModelRecord(doubt=doubt if config.get("inference_mode") else None)
    commit = None if Path(name).is_dir() else config.get("revision")
    return replace(record, base=replace(record.base or Origin(name), name=name, commit=commit), adapter=True)


def pretrained_record(config: Mapping[str, Any], location: Location | None) -> ModelRecord:
    """From a whole model's config, and from its files if it has any."""
    if stored := config.get(KEY):
        return ModelRecord.from_json(stored, location or "this model")
    return migrate.export_record(location) if location else ModelRecord()
