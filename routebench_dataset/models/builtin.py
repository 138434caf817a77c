"""The models that come with the package. Importing this loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routebench_dataset.errors import check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.pocket import HELD_OUT_TEXT, POCKET, WEIGHTS, is_pocket

PREFIX = "builtin:"
TINY = "builtin:tiny"
CONFIG = "config.json"
MODELS = Path(__file__).parent


@dataclass(frozen=True)
class Builtin:
    """A checkpoint's `folder` in the package, or a function to `make` a model and its tokenizer."""

    folder: Path | None = None
    make: Callable[[], tuple[Any, Any]] | None = None
    perplexity_text: Path | None = None
    """Held-out text of its own kind, for a model that knows no general text."""
    model_organism: bool = False


def _random_qwen() -> tuple[Any, Any]:
    from routebench_dataset.models.hf.random_qwen import random_qwen

    return random_qwen()


def _pocket(folder: Path) -> Builtin:
    return Builtin(folder=folder, perplexity_text=folder / HELD_OUT_TEXT, model_organism=True)


BUILTINS = {
    TINY: Builtin(folder=MODELS / "dense" / "tiny"),
    POCKET: _pocket(WEIGHTS),
    "builtin:random-qwen3.5": Builtin(make=_random_qwen),
}


def model_path(name: str) -> str:
    """Find the files of a model that comes with the package.

    Args:
        name: Such as `builtin:pocket`.

    Returns:
        Its folder, which for a language model is what to give `from_pretrained`.

    Raises:
        InputError: No built-in model of that name has files.
    """
    check_choice("built-in model", name, [key for key, builtin in BUILTINS.items() if builtin.folder])
    return str(BUILTINS[name].folder)


def local_folder(name: StrPath) -> Path | None:
    """The folder on this machine that a model's name means, if it means one. A run means its final model."""
    if builtin := BUILTINS.get(str(name)):
        return builtin.folder
    if not Path(name, CONFIG).is_file() and Path(name, FINAL_MODEL, CONFIG).is_file():
        return Path(name, FINAL_MODEL)
    return Path(name) if Path(name).is_dir() else None


def own_perplexity_text(name: str) -> Path | None:
    """The text that one of our own models has its perplexity taken on, if it brings one."""
    return _our_own(name).perplexity_text


def is_model_organism(name: str) -> bool:
    """Whether it is a pocket model, under any name."""
    return _our_own(name).model_organism


def _our_own(name: str) -> Builtin:
    """A pocket model needs the same care under any name: by its folder, or as a user has trained it."""
    if name in BUILTINS:
        return BUILTINS[name]
    folder = local_folder(name)
    return _pocket(folder) if folder and is_pocket(folder) else Builtin()
