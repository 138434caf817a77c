"""Finding a finished run's weights: in its own folder, in a sweep's, or in the archive that they went to."""

from pathlib import Path
from typing import cast

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, read_json
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.location import Location
from routebench_dataset.results.runs import RunResult
from routebench_dataset.sweeps.archive import FREED
from routebench_dataset.training.lora.settings import checkpoint_name


def find_run(source: StrPath, run: str, checkpoint: int | None) -> tuple[RunResult, str]:
    """The run's result, and the name to load its final model or one of its checkpoints by."""
    place = Location.parse(source) / run
    if Path(source, run, FREED).is_file():
        freed = read_json(Path(source, run, FREED), Format.SWEEP)
        place = Location(freed["repo"], Path(source, run).resolve().name, freed["commit"])
    found = place.find(RESULT_FILE)
    if found is None:
        if Path(source, run).is_dir() and (Path(source, run).parent / RESULT_FILE).is_file():
            raise InputError(
                f"{place} is a part of a run. Name the run's folder, and a checkpoint by its step."
            )
        raise InputError(f"{place} is not a finished run. The names of a sweep's runs are in its sweep.json.")
    result = read_json(found, Format.RUN)
    kept = result.get("checkpoint_steps", [])
    if checkpoint is not None and checkpoint not in kept:
        raise InputError(f"{place} kept no checkpoint at step {checkpoint}. It has: {kept or 'none'}.")
    # For the final model the run itself is named: one that was pushed alone has it at its root.
    return cast(RunResult, result), str(place if checkpoint is None else place / checkpoint_name(checkpoint))
