"""`routebench train dense`: one run from scratch, or a grid from a recipe."""

import json
import shlex
import time
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from routebench_dataset.cards import LICENCE, ROUTEBENCH, render_card
from routebench_dataset.episodes import settings_for
from routebench_dataset.errors import InputError, check_integer, require
from routebench_dataset.files import StrPath, atomic_write, read_json, write_json, write_text
from routebench_dataset.formats import FINAL_MODEL, Format
from routebench_dataset.models.checkpoint import Location
from routebench_dataset.progress import say
from routebench_dataset.training.dense.settings import DenseSettings, Mixture, dense_runtime, dense_settings
from routebench_dataset.training.results import DenseOutcome, DenseResult, DenseTraining
from routebench_dataset.training.run import (
    DENSE_HISTORY,
    GENERATOR_HISTORY,
    PlannedRun,
    Recipe,
    complete,
    is_main_process,
)
from routebench_dataset.training.runtime import DenseRuntime

TRAINING = "training.json"
# About how many tokens a numeric template spends on a row besides its x.
ROW_TOKENS = 3.6


def train_dense(
    out: StrPath | None = None, *, size: str = "tiny", seed: int = 0, device: str = "auto", **settings: Any
) -> DenseResult:
    """Train a transformer from scratch, save it, and score what was saved. The same call resumes.

    Args:
        out: The run's folder. By default, runs/dense-SIZE-seedN.
        size: nano, micro, mini, tiny or small, for a CPU, or the RouteBench paper's 44m, 89m, 167m, 306m or
            612m. It sets the defaults of the other settings.
        seed: Seeds the weights and the training episodes.
        device: auto, cpu, cuda or mps.
        **settings: Those of `DenseSettings` and `DenseRuntime`.

    Returns:
        What the run's `result.json` holds, and its `folder`.

    Raises:
        InputError: A setting is wrong, `out` holds something else, or training diverged.
    """
    settings, runtime_values = DenseRuntime.separate(settings)
    run = dense_run(
        dense_settings(size, **settings), seed, dense_runtime(size, device=device, **runtime_values)
    )
    folder = Path("runs", run.name) if out is None else Path(out)
    return {**cast(DenseResult, complete(run, folder)), "folder": str(folder)}


def dense_run(
    settings: DenseSettings, seed: int, runtime: DenseRuntime | None = None, *, group: str = "dense"
) -> PlannedRun:
    """Plan one run. Nothing is trained until its `work` is called."""
    check_integer("The seed", seed, 0, 2**32 - 1)
    architecture, shots = settings.architecture, Mixture(settings, seed).shots
    rows = sum(map(architecture.shots_read, shots)) / len(shots) + settings.queries
    positions = rows * (architecture.dimensions + ROW_TOKENS if settings.encoding == "tokens" else 1)
    generator = {
        name: GENERATOR_HISTORY.record(settings_for(name, settings.generator)) for name in settings.configs
    }
    runtime = runtime or dense_runtime(settings.size)
    return PlannedRun(
        name=f"{group}-{settings.size}-seed{seed}",
        kind="dense",
        cell={"group": group, "size": settings.size},
        seed=seed,
        settings=DENSE_HISTORY.record(settings) | {"generator": generator},
        steps=settings.steps,
        checkpoints=1,
        tokens=round(settings.steps * settings.batch_size * positions),
        bytes=4 * architecture.parameters(),
        work=partial(_work, settings, seed, runtime),
        report_to=runtime.report_to,
    )


def _work(settings: DenseSettings, seed: int, runtime: DenseRuntime, folder: Path) -> DenseOutcome | None:
    require("train")
    from routebench_dataset.models.dense.regressor import load
    from routebench_dataset.training.dense.scores import score_model, summarise

    final = folder / FINAL_MODEL
    if not final.is_dir():  # otherwise the run was stopped while it was being scored
        _train(settings, seed, runtime, folder)
    if not is_main_process():
        return None
    model = load(Location(str(final)), FINAL_MODEL, runtime.device)
    scores = score_model(model, settings)
    training: DenseTraining = read_json(folder / TRAINING, Format.DENSE_TRAINING)["training"]
    result: DenseOutcome = {
        "summary": summarise(scores),
        "parameters": model.architecture.parameters(),
        **training,
        "model": model.description,
        **scores,
    }
    write_text(final / "README.md", _model_card(settings, seed, result))
    return result


def _train(settings: DenseSettings, seed: int, runtime: DenseRuntime, folder: Path) -> None:
    import torch

    from routebench_dataset.models.dense.regressor import save
    from routebench_dataset.training.dense.scores import Validation
    from routebench_dataset.training.dense.trainer import DenseTrainer, new_model
    from routebench_dataset.training.trainer import check_memory, process_device

    device = torch.device(process_device(runtime.device))
    check_memory(settings.architecture.parameters(), device, "Choose a smaller size.")
    model = new_model(settings, seed)
    trainer = DenseTrainer(model, settings, runtime, folder, seed=seed, validate=Validation(settings))
    if is_main_process():
        say(f"Training {model.architecture.parameters():,} parameters on {model.device.type}.")
        if settings.warmup >= settings.steps:
            say(f"Warning: the run ends inside its {settings.warmup:,} warm-up steps. Set warmup lower.")
    start, cpu_start = time.monotonic(), time.process_time()
    log = trainer.run("Training")
    if is_main_process():
        training: DenseTraining = {
            "trained_parameters": sum(parameter.numel() for parameter in model.network.parameters()),
            "trained_on": {
                "device": model.device.type,
                "dtype": trainer.precision,
                "processes": trainer.accelerator.num_processes,
                # The times are those since this step, which is 0 unless the run was resumed.
                "from_step": trainer.ends.first_step,
                "seconds": round(time.monotonic() - start, 1),
                "cpu_seconds": round(time.process_time() - cpu_start, 1),
            },
            "curve": [
                {
                    "step": entry["step"],
                    "loss": entry["loss"],
                    "learning_rate": entry["learning_rate"],
                    "validation": entry["validation"],
                }
                for entry in log
            ],
        }
        write_json(folder / TRAINING, {"format_version": Format.DENSE_TRAINING.version, "training": training})
        with atomic_write(folder / FINAL_MODEL, draft=folder / f".{FINAL_MODEL}.tmp") as draft:
            save(model, draft)
    trainer.finish()


class RunGroup(BaseModel):
    """One run for each size and seed.

    Args:
        name: With a size, it names a cell of the sweep's table.
        sizes: Such as tiny or 167m.
        seeds: Each seeds the weights and the training episodes.
        settings: Laid over the recipe's.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=64)
    sizes: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    settings: dict[str, Any] = {}


class DenseRecipe(Recipe):
    """Models to train from scratch.

    Args:
        kind: Always "dense".
        settings: Those of `DenseSettings` and `DenseRuntime`, for every group, over each size's defaults.
        groups: The runs.

    Raises:
        pydantic.ValidationError: A setting is wrong, or two runs would share a name or a cell.
    """

    kind: Literal["dense"]
    settings: dict[str, Any] = Field(default_factory=dict)
    groups: tuple[RunGroup, ...] = Field(min_length=1)
    _device: str = PrivateAttr("auto")  # it belongs to whoever starts the sweep, and not to its file

    @model_validator(mode="after")
    def _plannable(self) -> Self:
        if any("size" in self.settings | group.settings for group in self.groups):
            raise ValueError("size is not a setting here: give each group its sizes")
        names = [run.name for run in self.runs()]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"the run {twice} is listed twice")
        for group in self.groups:  # a table averages the runs that share a group's name and a size
            if any(other.name == group.name and other.settings != group.settings for other in self.groups):
                raise ValueError(f"two groups named {group.name} differ in their settings: rename one")
        return self

    def on_device(self, device: str) -> Self:
        placed = self.model_copy()
        placed._device = device
        return placed

    def runtime(self, group: RunGroup, size: str) -> DenseRuntime:
        _, values = DenseRuntime.separate(self.settings | group.settings)
        return dense_runtime(size, device=self._device, **values)

    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        if data is not None:
            raise InputError("A dense recipe trains on the endless stream. Leave out --data.")
        runs = []
        for group in self.groups:
            settings, _ = DenseRuntime.separate(self.settings | group.settings)
            runs += [
                dense_run(dense_settings(size, **settings), seed, self.runtime(group, size), group=group.name)
                for size in group.sizes
                for seed in group.seeds
            ]
        return runs


def _model_card(settings: DenseSettings, seed: int, result: DenseOutcome) -> str:
    tokens = settings.encoding == "tokens"
    header = {
        "license": LICENCE,
        "library_name": "transformers" if tokens else None,
        "pipeline_tag": "text-generation" if tokens else "tabular-regression",
        "datasets": ["routebench"],
        "tags": ["routebench", "in-context-learning"],
    }
    values = {**result, "settings": settings, "command": _command(settings, seed)}
    return render_card("dense", values, ROUTEBENCH, header)


def _command(settings: DenseSettings, seed: int) -> str:
    """The command that trains this model."""
    changes = settings.changes()
    changes |= {f"generator.{name}": value for name, value in changes.pop("generator", {}).items()}
    words = ["routebench", "train", "dense", "--size", settings.size, "--seed", str(seed)]
    for name, value in changes.items():
        words += ["--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(words)
