"""Lets whoever starts a run follow its steps, whatever kind of run it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LISTENER: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


@contextmanager
def watch_steps(listener: Callable[[int], None]) -> Iterator[None]:
    """Meanwhile, `listener` gets the number of each step as it ends, before any save for resuming."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def announce_step(step: int) -> None:
    if listener := _LISTENER.get():
        listener(step)
