"""The names by which a page calls models, and the settings that tell namesakes apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.results.model import ModelDescription


def model_name(name: str) -> str:
    """A Hub id as it is, and of anything like a path only the end: no local folder reaches the page."""
    parts = [part for part in name.replace("\\", "/").split("/") if part]
    local = name.startswith(("/", ".", "~")) or "\\" in name or ":/" in name or len(parts) > 2
    return parts[-1] if local and parts else name


def same_model(a: ModelDescription, b: ModelDescription) -> bool:
    """`weights` hashes only a sample of them, but results of the first release have no `checksum`.

    A module that answers from arrays has neither, and its `source` covers its code and its weights.
    """
    key = next((key for key in ("checksum", "weights", "source") if key in a and key in b), None)
    return key is not None and all(a.get(name) == b.get(name) for name in (key, "dtype", "chat"))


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
