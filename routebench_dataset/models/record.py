"""A model's record: the rules that it was trained on, its base and that base's commit."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_128

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, public_name, read_config, read_json, write_json, write_text
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.builtin import BUILTINS, local_folder
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, CONFIG, Location, UnavailableError
from routebench_dataset.rules import RuleSet
from routebench_dataset.rules.documents import DocumentSettings

# Where a base model came from, and whether it is still the one that a run or an adapter was trained on.
#
# Importing this loads no torch.

# The weights, the config, the tokenizer and any code. A card or the defaults for sampling may change freely.
DECISIVE = (
    "*.safetensors", "*.safetensors.index.json", "config.json",
    "tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json", "*.model", "*.tiktoken",
    "modeling_*.py", "configuration_*.py", "tokenization_*.py",
)  # fmt: skip


@dataclass(frozen=True)
class Origin:
    """What identifies a base model under any of its names."""

    name: str
    commit: str | None = None
    """If it came from the Hub."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Its `base_files`, if it came from a folder."""
    weights: str | None = None
    """A hash that a loaded model can be held against, whatever its source and precision."""

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def same_files(self, other: "Origin") -> bool:
        if self.files and other.files:
            return self.files == other.files
        if self.commit and other.commit:
            return self.commit == other.commit and self.name == other.name
        return self.name == other.name and self.name in BUILTINS

    def same_name(self, other: "Origin") -> bool:
        mine, theirs = (local_folder(name) if name else None for name in (self.name, other.name))
        return mine.samefile(theirs) if mine and theirs else self.name == other.name


def base_files(name: StrPath) -> dict[str, str]:
    """The checksum of each file that decides a model's answers. A model that is not in a folder has none."""
    if not name or (folder := local_folder(name)) is None:
        return {}
    paths = {path for pattern in DECISIVE for path in folder.glob(pattern) if path.is_file()}
    return {path.name: _checksum(path.resolve(), _version(path)) for path in sorted(paths)}


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Their names, or nothing if none differs or either side is not known."""
    if not (then and now):
        return ""
    return ", ".join(name for name in sorted({*then, *now}) if then.get(name) != now.get(name))


def _version(path: Path) -> tuple[int, ...]:
    """A copy can keep a file's size and time of modification, but not its time of change."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _checksum(path: Path, version: tuple[int, ...]) -> str:
    """A process reads each version of a file once, however many runs it plans."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


# What a model was taught, and on which base. Every way of asking a model reads this one record.
#
# It is stored in the config that `from_pretrained` reads, so a cache and a loaded model have it too. Importing
# this loads no torch.

KEY = "routebench"
RECORD = "routebench.json"
"""The rules alone. Earlier releases read only this file, and would ask about other rules without it."""
BASE_RECORD = "base_files.json"


@dataclass(frozen=True)
class TrainingRules:
    rules: RuleSet
    """The whole rule set. Categories past the first `categories` are the untrained control."""
    categories: int
    documents: DocumentSettings | None = None
    """None if that is not known."""

    def save(self, folder: Path) -> None:
        values = {
            "format_version": Format.TAUGHT_RULES.version,
            "categories": self.categories,
            "rules": self.rules.to_json(),
        }
        write_text(folder / RECORD, json.dumps(values))

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_json(path, Format.TAUGHT_RULES)
        return cls(RuleSet.from_json(values["rules"]), values["categories"])


@dataclass(frozen=True)
class ModelRecord:
    """The empty record is that of a model that was taught no rules, as far as anything shows."""

    taught: TrainingRules | None = None
    base: Origin | None = None
    """What an adapter was trained on, or an export merged into."""
    adapter: bool = False
    doubt: str | None = None
    """Why the model may have been taught rules that cannot be read, as a sentence."""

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
        if self.taught:
            self.taught.save(folder)

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = {"format_version": Format.MODEL_RECORD.version}
        if self.base:
            values["base"] = asdict(replace(self.base, name=public_name(self.base.name)))
        if taught := self.taught:
            values |= {
                "categories": taught.categories,
                "documents": taught.documents and asdict(taught.documents),
                "rules": json.dumps(taught.rules.to_json()),  # a config is written with one line a value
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


def adapter_record(config: Mapping[str, Any], location: Location | None = None) -> ModelRecord:
    """From an adapter's config, and from its files at `location` if it is not a loaded one."""
    name = str(config.get("base_model_name_or_path") or "")
    if stored := (config.get("auto_mapping") or {}).get(KEY):
        record = ModelRecord.from_json(stored, location or "this adapter")
    elif location:
        record = _released_record(location)
    else:  # PEFT sets the inference mode of an adapter that it loads, and not of one that is being trained
        doubt = "This adapter was loaded without the file that holds its rules. Give its folder or Hub id."
        record = ModelRecord(doubt=doubt if config.get("inference_mode") else None)
    commit = None if Path(name).is_dir() else config.get("revision")
    return replace(record, base=replace(record.base or Origin(name), name=name, commit=commit), adapter=True)


def pretrained_record(config: Mapping[str, Any], location: Location | None) -> ModelRecord:
    """From a whole model's config, and from its files if it has any."""
    if stored := config.get(KEY):
        return ModelRecord.from_json(stored, location or "this model")
    try:
        rules = location.find(RECORD) if location else None
    except UnavailableError:
        if location and _may_be_a_released_export(location):
            return ModelRecord(
                doubt=f"{location} may have its rules in {RECORD}, which is not cached and cannot be "
                "fetched. Run the command once with the Hub in reach."
            )
        rules = None
    return ModelRecord(TrainingRules.read(rules) if rules else None)


def read_record(location: Location) -> ModelRecord:
    """That of the adapter or the model at `location`, whose weights stay where they are."""
    if path := location.find(ADAPTER_CONFIG):
        return adapter_record(read_config(path), location)
    return pretrained_record(read_config(location.require(CONFIG)), location)


def _released_record(location: Location) -> ModelRecord:
    """Earlier releases kept the parts in files beside an adapter, and in its run's result."""
    rules, files = location.find(RECORD), location.find(BASE_RECORD)
    taught = replace(TrainingRules.read(rules), documents=_run_documents(location)) if rules else None
    return ModelRecord(
        taught, Origin("", files=read_json(files, Format.RUN).get("files", {}) if files else {})
    )


def _run_documents(adapter: Location) -> DocumentSettings | None:
    for place in (adapter, adapter.parent):
        try:
            path = place.find(RESULT_FILE)
            result = read_json(path, Format.RUN) if path else {}
        except InputError:  # they stay unknown, and whatever needs them asks the user
            return None
        if cell := result.get("cell"):
            return DocumentSettings(result.get("data_seed") or 0, cell.get("layout"), cell.get("wording"))
    return None


def _may_be_a_released_export(location: Location) -> bool:
    """Those saved a tokenizer that transformers 5 had loaded, which leaves this key."""
    path = location.cached("tokenizer_config.json")
    return path is not None and "is_local" in read_config(path)
