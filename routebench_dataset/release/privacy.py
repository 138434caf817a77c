"""Keeping local paths and keys out of what is published."""

import os
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

from huggingface_hub import get_token

from routebench_dataset.errors import InputError
from routebench_dataset.files import public_name

ROOT = r"(?:~|\.\.|[A-Za-z]:|\\)?[\\/]"
LOCAL_PATH = re.compile(rf"{ROOT}[\w.][^\n]*[\\/][^\n]+|(?:~|\.\.|[A-Za-z]:)[\\/][^\n]+")
PATH_IN_TEXT = re.compile(rf"(?<![\w/\\.:<~])(?<!\]\(){ROOT}[\w.][\w.@+-]*(?:[\\/][\w.@+-]*[\w@+-])+")
NOBODYS_PATHS = ("/bin/", "/dev/", "/etc/", "/usr/", "/path/", "/v1/", "/api/")
NAME_FIELDS = ("base_model_name_or_path", "_name_or_path", "name_or_path")
"""Libraries write the folder that a model came from into these."""
KEY_FIELDS = ("token", "use_auth_token", "hf_token", "hub_token", "access_token", "api_key")
MODEL_TEXT = re.compile(r"rules|chat_template|added_tokens_decoder|\w+_tokens?")
"""Fields whose text a model reads, so that a change would change its answers."""
KEY_SHAPES = re.compile(r"\bhf_[A-Za-z0-9]{30,}|\bsk-(?:ant-|proj-|[A-Za-z0-9]{32})[\w-]{16,}")
KEY_VARIABLES = ("OPENAI_API_KEY", "ROUTEBENCH_API_KEY", "ANTHROPIC_API_KEY", "WANDB_API_KEY")
SHORTEST_KEY = 16  # local servers are given words such as EMPTY


def public_json(value: Any, field: str = "") -> Any:
    """The same data without keys, and with only the last name of each local path."""
    if MODEL_TEXT.fullmatch(field):
        return value
    if isinstance(value, dict):
        return {
            name: public_json(inner, name)
            for name, inner in value.items()
            if not (name in KEY_FIELDS and isinstance(inner, str))
        }
    if isinstance(value, list):
        return [public_json(inner, field) for inner in value]
    if not isinstance(value, str):
        return value
    # With "./", a folder named gpt2 cannot be mistaken for the Hub's gpt2.
    if LOCAL_PATH.fullmatch(value):
        return f"./{PureWindowsPath(value).name}"  # which splits at both kinds of slash
    if field in NAME_FIELDS and value and public_name(value) != value:
        return f"./{public_name(value)}"
    return value


def public_card(card: str, names: Iterable[str]) -> str:
    """A card without local paths. `names` are its model's sources, which may be relative or hold spaces."""
    paths = {name for name in names if public_json(name, NAME_FIELDS[0]) != name}
    paths |= {path for path in PATH_IN_TEXT.findall(card) if not path.startswith(NOBODYS_PATHS)}
    for path in sorted(paths, key=len, reverse=True):
        # In the header, the Hub takes only its ids for a base model.
        card = re.sub(rf"(?m)^(- )?base_model:.*{re.escape(path)}.*\n", "", card)
        card = card.replace(path, PureWindowsPath(path).name or path)
    return card


def check_no_key(name: str, text: str) -> None:
    """Refuse a file that holds this user's keys, or anything shaped like a key."""
    known = (get_token(), *map(os.environ.get, KEY_VARIABLES))
    if KEY_SHAPES.search(text) or any(key and len(key) >= SHORTEST_KEY and key in text for key in known):
        raise InputError(f"{name} holds an access token or an API key. Take it out, and push again.")
