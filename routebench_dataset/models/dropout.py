"""Asking a torch module without its dropout. Importing this loads no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def without_dropout(module: Any) -> Iterator[None]:
    """Evaluation mode, after which each part of the user's module is as it was. None is left alone."""
    training = [] if module is None else [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
