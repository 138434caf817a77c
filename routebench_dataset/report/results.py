"""Finding and reading the results in a folder."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import MAX_JSON_BYTES, json_sha256, read_text
from routebench_dataset.formats import RESULT_FILE, RUN_FILE, SWEEP_RESULTS_FILE, Format

# What each kind must hold, beside its kind and format version.
KINDS = {
    "lora": ("key", "cell", "seed", "settings", "scores", "summary"),
    "dense": ("key", "cell", "seed", "settings", "routing", "true_target", "experts", "model"),
    "baselines": ("baselines",),
    "episodes": ("model", "scored_on", "others"),
    "rules": ("model", "settings", "shortcuts"),
    "interpret": ("model", "config", "seed", "episodes", "probes", "patching", "steering", "behaviour"),
}

Result = Mapping[str, Any]


@dataclass
class Results:
    read: list[tuple[str, Result]] = field(default_factory=list)
    """Each result once, with the path of its file inside the folder."""
    notes: list[str] = field(default_factory=list)
    """What a reader might expect to be counted, and is not."""

    def of(self, kind: str) -> list[Result]:
        return [result for _, result in self.read if result["kind"] == kind]


def read_results(folder: Path) -> Results:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Name one that holds runs or saved --json results.")
    results = Results()
    seen: dict[str, tuple[str, Result]] = {}
    # A run's own file is the truth, so archives come last.
    for path in sorted(_files(folder), key=lambda path: (path.name == SWEEP_RESULTS_FILE, path.parts)):
        name = path.relative_to(folder).as_posix()
        if path.name == RUN_FILE:
            if not path.with_name(RESULT_FILE).is_file():
                results.notes.append(f"{name} belongs to a run that has not finished.")
            continue
        for result in _results_in(path, name, results.notes):
            identity = json_sha256(result["key"] if result["kind"] in ("lora", "dense") else result)
            if identity not in seen:
                seen[identity] = name, result
            elif result.get("summary") != seen[identity][1].get("summary"):
                results.notes.append(
                    f"{name} repeats the run in {seen[identity][0]} with other figures, and is left out."
                )
    results.read = list(seen.values())
    return results


def model_name(name: str) -> str:
    """A Hub id as it is, and of anything like a path only the end: no local folder reaches the page."""
    parts = [part for part in name.replace("\\", "/").split("/") if part]
    local = name.startswith(("/", ".", "~")) or "\\" in name or ":/" in name or len(parts) > 2
    return parts[-1] if local and parts else name


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings under dotted names. One that is empty counts as not given."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": own for inner, own in flattened(value).items()}
        elif value is not None and value != []:
            flat[name] = value
    return flat


def told_apart(named: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """Each name, with the fewest of its settings that set it apart from others of that name."""
    labels = []
    for name, settings in named:
        peers = [own for other, own in named if other == name]
        keys: list[str] = []
        hashes = {
            key: _is_hash(str(value)) for own in peers for key, value in own.items() if value is not None
        }
        for key in sorted(hashes, key=hashes.__getitem__):  # a hash says least, so it comes last
            if _variety(peers, [*keys, key]) > _variety(peers, keys):
                keys.append(key)
        shown = [f"{key.rpartition('.')[2]} {_brief(settings.get(key))}" for key in keys]
        labels.append(", ".join([name, *shown]))
    return labels


def _variety(peers: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> int:
    return len({repr([own.get(key) for key in keys]) for own in peers})


def _is_hash(text: str) -> bool:
    return len(text) >= 16 and set(text) <= set("0123456789abcdef")


def _brief(value: Any) -> str:
    """A long value, a path or an address is shown by its hash."""
    text = "+".join(map(str, value)) if isinstance(value, list) else "none" if value is None else str(value)
    if _is_hash(text):
        return text[:8]
    return text if len(text) <= 40 and model_name(text) == text else f"#{json_sha256(text)[:8]}"


def _files(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back up
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(name for name in children if not name.startswith("."))
        wanted = (name for name in names if name == SWEEP_RESULTS_FILE or name.endswith(".json"))
        yield from (Path(parent, name) for name in wanted if not name.startswith("."))


def _results_in(path: Path, name: str, notes: list[str]) -> Iterator[Result]:
    ours = path.name == SWEEP_RESULTS_FILE or (
        path.name == RESULT_FILE and path.with_name(RUN_FILE).is_file()
    )
    try:
        text = read_text(path, MAX_JSON_BYTES)
        texts = filter(str.strip, text.split("\n")) if path.name == SWEEP_RESULTS_FILE else [text]
        values = [json.loads(own, parse_constant=lambda _: None) for own in texts]
    except (ValueError, RecursionError):
        if ours:
            raise InputError(f"{path} is damaged. Download it again, or move it out of the folder.") from None
        notes.append(f"{name} cannot be read as JSON.")
        return
    for value in values:
        if isinstance(value, dict) and str(value.get("kind")) in KINDS and "format_version" in value:
            stored_as = Format.RUN if value["kind"] in ("lora", "dense") else Format[value["kind"].upper()]
            if value["format_version"] != stored_as.version:
                raise InputError(f"{path} was written by a later routebench. Upgrade routebench-dataset.")
            if missing := [key for key in KINDS[value["kind"]] if key not in value]:
                raise InputError(f"{path} is damaged: it has no {missing[0]}. Move it out of the folder.")
            yield value
