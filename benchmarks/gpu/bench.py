"""What the parts share: the device, a folder, and a file of results that is rewritten as each one comes."""

import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from accelerate.utils.memory import clear_device_cache

from routebench_dataset.files import write_json
from routebench_dataset.training.run import LIBRARIES, listening

FORMAT_VERSION = 1


class PausedError(Exception):
    """Stops a run between two steps. It can be resumed from its last checkpoint."""


@contextmanager
def stop_after(last: int) -> Iterator[None]:
    """Cut a run off when this step ends."""

    def stop(step: int) -> None:
        if step == last:
            raise PausedError

    with suppress(PausedError), listening(stop):
        yield


class Bench:
    def __init__(self, folder: Path, rehearsal: bool) -> None:
        if not (rehearsal or torch.cuda.is_available()):
            sys.exit(f"torch {torch.__version__} finds no GPU. `make gpu-rehearsal` runs on a CPU.")
        self.folder, self.path, self.rehearsal = folder, folder / "figures.json", rehearsal
        self.device = "cpu" if rehearsal else "cuda"
        self.results: dict[str, Any] = {"format_version": FORMAT_VERSION, "rehearsal": rehearsal, "parts": {}}
        if self.path.is_file():
            self.results = json.loads(self.path.read_text("utf-8"))
        if (self.results["format_version"], self.results["rehearsal"]) != (FORMAT_VERSION, rehearsal):
            sys.exit(f"{self.path} has results of another kind. Choose another --folder.")
        self.part: dict[str, Any] = {}
        """The results of the part that is running."""
        self.started = time.monotonic()
        folder.mkdir(parents=True, exist_ok=True)

    def status(self, name: str) -> str:
        """One of: not run, started, paused, passed, missed and failed."""
        return str(self.results["parts"].get(name, {}).get("status", "not run"))

    def run(self, name: str, work: Callable[[Self], None]) -> None:
        """A part that fails is recorded, and costs the others nothing."""
        print(f"== {name}", flush=True)
        unfinished = self.status(name) in ("started", "paused")
        self.part = self.results["parts"][name] = self.results["parts"][name] if unfinished else {}
        self.started = time.monotonic()
        self.record(status="started", machine=self._machine(), checks={})
        try:
            work(self)
            status = (
                "missed" if any(check["met"] is False for check in self.part["checks"].values()) else "passed"
            )
        except PausedError:
            status = "paused"
        except Exception:
            status, self.part["error"] = "failed", traceback.format_exc()
            traceback.print_exc()
        self.record(
            status=status, seconds=round(self.part.get("seconds", 0) + time.monotonic() - self.started, 1)
        )
        clear_device_cache(garbage_collection=not self.rehearsal)

    def record(self, **values: Any) -> None:
        json.dumps(values, allow_nan=False)  # first, so that a bad value cannot block the file for good
        self.part.update(values)
        write_json(self.path, self.results)
        if shown := {name: value for name, value in values.items() if not isinstance(value, dict | list)}:
            print("   " + ", ".join(f"{name} = {value}" for name, value in shown.items()), flush=True)

    def check(self, name: str, value: float, least: float | None = None, most: float | None = None) -> None:
        met = (least is None or value >= least) and (most is None or value <= most)
        self.record(
            checks=self.part["checks"] | {name: {"value": value, "least": least, "most": most, "met": met}}
        )
        bound = f"at least {least:g}" if most is None else f"at most {most:g}"
        print(f"   {name} = {value:.4g} ({bound}): {'met' if met else 'MISSED'}", flush=True)

    def _machine(self) -> dict[str, Any]:
        return {
            "device": platform.machine() if self.rehearsal else torch.cuda.get_device_name(),
            "cores": os.cpu_count(),
            "flash_linear_attention": find_spec("fla") is not None,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        }
