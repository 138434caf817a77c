"""The trials of a recipe from scratch: one for each group and size, since each is another model or task."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.dense.store import load
from routebench_dataset.models.location import Location
from routebench_dataset.sweeps.preflight.trial import TRIAL_STEPS, Cost, Evidence, bytes_in, measure
from routebench_dataset.training.dense.recipe import DenseRecipe
from routebench_dataset.training.dense.run import dense_run
from routebench_dataset.training.dense.scores import Validation, score_model
from routebench_dataset.training.dense.settings import dense_settings
from routebench_dataset.training.run import PlannedRun
from routebench_dataset.training.runtime import DenseRuntime

TEST_ROWS = 120  # the fewest that a run may be scored on


def try_dense(recipe: DenseRecipe, left: Sequence[PlannedRun], scratch: Path, evidence: Evidence) -> None:
    """Add to `evidence` the trials and the costs of the runs that are `left`."""
    for sample in {run.cell_key: run for run in left}.values():
        cost = _try_cell(recipe, sample, scratch / sample.name, evidence)
        shutil.rmtree(scratch / sample.name)
        evidence.costs |= {run.name: cost for run in left if run.cell_key == sample.cell_key}


def _try_cell(recipe: DenseRecipe, run: PlannedRun, folder: Path, evidence: Evidence) -> Cost:
    group = next(group for group in recipe.groups if group.name == run.cell["group"])
    changes, _ = DenseRuntime.separate(recipe.settings | group.settings)
    settings = dense_settings(run.cell["size"], **changes)
    runtime = recipe.runtime(group, settings.size)
    evidence.trackers |= set(runtime.report_to)

    steps = max(TRIAL_STEPS, len(settings.shots) + 2)  # the support sizes take turns, and each is timed
    short = settings.model_copy(
        update={"steps": steps, "warmup": 1, "log_every": steps, "test_rows": TEST_ROWS}
    )
    quiet = runtime.model_copy(update={"resume_every": steps - 1, "report_to": ()})
    measured = measure(dense_run(short, run.seed, quiet, group=group.name), folder, runtime.device)
    evidence.trials.append(measured.trial({"micro_batch": runtime.micro_batch}))

    # Timed apart from the trial, whose ending is mostly what a run pays once however many rows it scores.
    model = load(Location(str(folder / FINAL_MODEL)), FINAL_MODEL, runtime.device)
    validation = Validation(short)
    start = time.monotonic()
    validation(model)
    validated = time.monotonic()
    score_model(model, short)
    validating = (validated - start) * ((settings.steps - 1) // settings.log_every)
    scoring = (time.monotonic() - validated) * (settings.test_rows / TEST_ROWS - 1)
    return measured.cost(settings.steps, runtime.resume_every, validating + scoring, bytes_in(folder))
