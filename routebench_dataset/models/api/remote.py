"""What servers and hosted APIs share: each call waits on a network, and may cost money."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import Item, Model, Output

CALLS_AT_ONCE = 8
GREETING = "The first box was sent to"
"""The prompt of the short calls that find out what is served."""


class RemoteModel(Model):
    advice: str
    """What to try if most replies hold no answer."""

    def __init__(self, calls_at_once: int | None, keep_going: bool) -> None:
        self.calls_at_once = CALLS_AT_ONCE if calls_at_once is None else calls_at_once
        if self.calls_at_once < 1:
            raise InputError(f"The number of calls at once must be 1 or more, not {calls_at_once}.")
        self.prompts_per_save = max(self.prompts_per_save, self.calls_at_once)
        self.keep_going = keep_going

    @abstractmethod
    def generate_numbers(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        """`generate`, where each reply should be a number. It is JSON if the API can enforce a schema."""

    def concurrently(self, call: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
        """Call on each item. Once a failure is seen, no further call starts."""
        with ThreadPoolExecutor(self.calls_at_once) as pool:
            return list(pool.map(call, items))


def check_snapshot(first: str | None, latest: str | None) -> None:
    """A name can be an alias that moves to a newer model while we ask."""
    if latest != first:
        raise InputError(
            f"The API began as {first} and now answers as {latest}, so a score would mix two models. "
            "Give the name of one snapshot, or start again."
        )
