"""The errors that users are meant to read. The command line prints them and exits with status 2."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib.util import find_spec

EXTRAS = {
    "train": ("torch", "transformers", "peft", "trl", "accelerate"),
    "anthropic": ("anthropic",),
    "slurm": ("submitit",),
    "lm-eval": ("lm_eval",),
}


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the mend."""


class MissingExtraError(InputError, ImportError):
    """An optional part of the package is not installed."""


def require(extra: str) -> None:
    """Name the install command if an extra is missing, without paying for its import."""
    for module in EXTRAS[extra]:
        if find_spec(module) is None:
            raise MissingExtraError(f'This needs {module}: pip install "routebench-dataset[{extra}]"')


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuse a name that is not on offer, and suggest the nearest."""
    if value not in choices:
        close = get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")
