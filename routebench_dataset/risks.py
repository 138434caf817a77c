"""What is refused by default because it may give a wrong number, and how a user asks for it all the same."""

from collections.abc import Iterable
from typing import Any

from routebench_dataset.errors import InputError, check_choice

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
