"""What the device has, what a trial took of it, and which kernels it lacked."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import NamedTuple

import psutil
import torch
from transformers.utils.logging import warning_once

from routebench_dataset.sweeps.hardware import usable_cores
from routebench_dataset.training.trainer import process_device

KERNEL_LOGGER = "transformers.integrations.hub_kernels"
FALLBACK = re.compile(r"`(?P<kernel>\w+)` is falling back .*? because `(?P<package>[^`]+)`")


class Device(NamedTuple):
    kind: str
    name: str
    bytes: int


def this_device(device: str) -> Device:
    kind = process_device(device).partition(":")[0]
    if kind == "cuda":
        properties = torch.cuda.get_device_properties()
        return Device(kind, properties.name, properties.total_memory)
    name = f"CPU (usable cores: {usable_cores()})" if kind == "cpu" else kind
    return Device(kind, name, psutil.virtual_memory().total)


def reset_peak(device: str) -> None:
    """Only a GPU's can be reset."""
    if process_device(device).startswith("cuda"):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak_bytes(device: str) -> int:
    return (
        torch.cuda.max_memory_reserved() if process_device(device).startswith("cuda") else host_peak_bytes()
    )


def host_peak_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextmanager
def slow_kernels() -> Iterator[dict[str, str]]:
    """Yields a dict that is filled on leaving: each kernel that fell back, and the package that has it."""
    logger, handler = logging.getLogger(KERNEL_LOGGER), BufferingHandler(sys.maxsize)
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    logger.addHandler(handler)
    warning_once.cache_clear()  # this process may have been warned already
    found: dict[str, str] = {}
    try:
        yield found
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        matches = (FALLBACK.search(record.getMessage()) for record in handler.buffer)
        found |= {match["kernel"]: match["package"] for match in matches if match}
