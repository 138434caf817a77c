"""One run from scratch from end to end: train, save, reload from disk, score."""

import shutil
import time
from functools import partial
from pathlib import Path

from routebench_dataset.episodes import settings_for
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.errors import require
from routebench_dataset.files import read_json, write_json, write_text
from routebench_dataset.formats import FINAL_MODEL, Format
from routebench_dataset.models.location import Location
from routebench_dataset.progress import say
from routebench_dataset.results.runs import DenseOutcome, DenseTraining
from routebench_dataset.training.dense.card import model_card
from routebench_dataset.training.dense.mixture import Mixture
from routebench_dataset.training.dense.settings import DenseSettings, dense_runtime
from routebench_dataset.training.keys import DENSE_HISTORY, GENERATOR_HISTORY
from routebench_dataset.training.run import PlannedRun, is_main_process
from routebench_dataset.training.runtime import DenseRuntime
from routebench_dataset.training.tracking import tracked

TRAINING = "training.json"
# About how many tokens a numeric template spends on a row besides its x.
ROW_TOKENS = 3.6


def dense_run(
    settings: DenseSettings, seed: int, runtime: DenseRuntime | None = None, *, group: str = "dense"
) -> PlannedRun:
    check_whole("The seed", seed, 0, 2**32 - 1)
    architecture, shots = settings.architecture, Mixture(settings, seed).shots
    rows = sum(map(architecture.shots_read, shots)) / len(shots) + settings.queries
    positions = rows * (architecture.dimensions + ROW_TOKENS if settings.encoding == "tokens" else 1)
    generator = {
        name: GENERATOR_HISTORY.record(settings_for(name, settings.generator)) for name in settings.configs
    }
    runtime = runtime or dense_runtime(settings.size)
    run = PlannedRun(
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
    )
    return tracked(run, runtime.report_to)


def _work(settings: DenseSettings, seed: int, runtime: DenseRuntime, folder: Path) -> DenseOutcome | None:
    require("train")
    from routebench_dataset.models.dense.store import load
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
    write_text(final / "README.md", model_card(settings, seed, result))
    return result


def _train(settings: DenseSettings, seed: int, runtime: DenseRuntime, folder: Path) -> None:
    import torch

    from routebench_dataset.models.dense.store import save
    from routebench_dataset.training.dense.scores import Validation
    from routebench_dataset.training.dense.train import DenseTrainer, new_model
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
        draft = folder / f".{FINAL_MODEL}.tmp"
        shutil.rmtree(draft, ignore_errors=True)
        save(model, draft)
        draft.rename(folder / FINAL_MODEL)
    trainer.discard_saves()
