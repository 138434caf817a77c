"""What servers and hosted APIs share: each call waits on a network, and may cost money."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import Item, Model, Output

CALLS_AT_ONCE = 8


class RemoteModel(Model):
    advice: str
    """What to try if most replies hold no answer."""

    def __init__(self, calls_at_once: int | None, keep_going: bool) -> None:
        self.calls_at_once = CALLS_AT_ONCE if calls_at_once is None else calls_at_once
        if self.calls_at_once < 1:
            raise InputError(f"The number of calls at once must be 1 or more, not {calls_at_once}.")
        self.prompts_per_save = max(self.prompts_per_save, self.calls_at_once)
        self.keep_going = keep_going

    def concurrently(self, call: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
        """Call on each item. Once a failure is seen, no further call starts."""
        with ThreadPoolExecutor(self.calls_at_once) as pool:
            return list(pool.map(call, items))
