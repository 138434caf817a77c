"""The errors that users are meant to read, and the risks that are refused unless they are allowed."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral
from typing import Any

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


def check_integer(what: str, value: int, least: int, most: int | None = None) -> None:
    """Refuse anything but an integer in range."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{what} must be a whole number {bounds}, not {value!r}.")


RISKS = {
    "other-base": "the base model is not, or cannot be shown to be, the one that the adapter was trained on",
    "unfamiliar-text": "the pocket model was given words or templates that it cannot read",
    "unverified-answers": "saved answers were reused, though they cannot be shown to be this model's",
    "unknown-rules": "the model may have been trained on other rules than those it was asked about",
    "clipping": "episodes were clipped to the range of numbers that the model reads",
}
"""The names that `allow` takes. Each has what to tell the reader of a result that needed it."""


def allowed_risks(allow: Iterable[str] | None) -> tuple[str, ...]:
    """The names in a user's `allow`, checked. One name may be given alone."""
    names = (allow,) if isinstance(allow, str) else tuple(allow or ())
    for name in names:
        check_choice("risk to allow", name, RISKS)
    return names


def check_allowed(
    name: str, allow: Iterable[str] | None, problem: str, description: dict[str, Any] | None = None
) -> None:
    """Refuse a risk that the user has not allowed.

    Args:
        name: One of `RISKS`.
        allow: The names that the user gave.
        problem: The cause and the safe way on, in whole sentences.
        description: A model's description, whose `allowed` list gains the name.

    Raises:
        InputError: `name` is not in `allow`.
    """
    if name not in allowed_risks(allow):
        raise InputError(f"{problem} To do it all the same, pass --allow {name}.")
    if description is not None:
        description["allowed"] = sorted({*description.get("allowed", ()), name})
