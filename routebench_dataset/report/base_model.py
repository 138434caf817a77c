"""How a card names a run's base model in code that needs no routebench."""

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from routebench_dataset.models.builtin import BUILTINS
from routebench_dataset.models.location import HUB_NAME


class BaseInCode(NamedTuple):
    arguments: str
    """Of `from_pretrained`."""
    shell: str
    """Of `vllm serve`."""
    dtype: str
    loader: str
    builtin: bool = False
    local: bool = False


def code(text: str) -> str:
    """As a Python string."""
    return json.dumps(text, ensure_ascii=False)


def shell(text: str) -> str:
    """As one word, on one line."""
    return shlex.quote(" ".join(text.splitlines()))


def base_in_code(result: Mapping[str, Any], multimodal: bool = False) -> BaseInCode | None:
    """None for a model that is made on the spot, and so has no files."""
    name, dtype = result["settings"]["model"], result["settings"]["dtype"]
    loader = "AutoModelForImageTextToText" if multimodal else "AutoModelForCausalLM"
    if builtin := BUILTINS.get(name):
        path = f"model_path({code(name)})"
        find = shell(f"import routebench_dataset as package; print(package.{path})")
        return BaseInCode(path, f'"$(python -c {find})"', dtype, loader, True) if builtin.folder else None
    revision, parts = result["model"].get("revision"), HUB_NAME.fullmatch(name)
    if not (revision and parts):
        return BaseInCode(code(name), shell(name), dtype, loader, local="/" not in name)
    inner = f", subfolder={code(parts['subfolder'])}" if parts["subfolder"] else ""
    arguments = f"{code(parts['repo'])}{inner}, revision={code(revision)}"
    return BaseInCode(arguments, f"{shell(parts['repo'])} --revision {shell(revision)}", dtype, loader)
