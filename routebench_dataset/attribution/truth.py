"""A run's ground truth on disk: `retrained/subsets.npz` and `retrained/categories.npz`.

Each holds the masks and every query's log-odds, with NaN for a retraining that is still to come. Workers
rewrite it in one step, under a lock, so it is whole whenever they are stopped.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.arrays import Expected, read_arrays, write_arrays
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.attribution.subsets import Design, Masks
from routebench_dataset.errors import InputError
from routebench_dataset.formats import RETRAINED, Format
from routebench_dataset.locks import locked
from routebench_dataset.scoring.lds import GroundTruth

LogOdds = NDArray[np.float32]

ARRAYS = {
    "run_key": Expected(str, 0),
    "masks": Expected(bool, 2),
    "log_odds": Expected(float, 3),
    "train_uids": Expected(str, 1),
    "query_uids": Expected(str, 1),
}


@dataclass(frozen=True)
class TruthFile:
    run: StoredRun
    path: Path

    def read(self) -> tuple[Masks, LogOdds]:
        """Subsets × documents, and subsets × shuffles × queries."""
        arrays = read_arrays(self.path, Format.RETRAINED, ARRAYS)
        if any(arrays[name].tolist() != value for name, value in self._identity().items()):
            raise InputError(f"{self.path} was made for another run than {self.run.result['name']}.")
        masks, log_odds = arrays["masks"], arrays["log_odds"]
        subsets, _, queries = log_odds.shape
        if masks.shape != (subsets, len(self.run.documents)) or queries != len(self.run.queries):
            raise InputError(f"{self.path} is damaged: its arrays differ in their sizes.")
        return masks, log_odds

    def plan(self, masks: Masks, shuffles: int) -> None:
        """Make room for these retrainings. What the file holds is kept, so a plan only ever grows."""
        Expected(bool, 2).check("The table of masks", masks.shape, masks.dtype)
        with locked(self.lock("file")):
            nothing = masks[:0], np.empty((0, 0, len(self.run.queries)), np.float32)
            earlier, known = self.read() if self.path.is_file() else nothing
            if not np.array_equal(earlier[: len(masks)], masks[: len(earlier)]):
                raise InputError(
                    f"{self.path} holds other subsets, which keep {earlier[0].sum()} documents each. "
                    "Give the --keep and --seed that made them, or move the file away."
                )
            masks = max(masks, earlier, key=len)
            shape = len(masks), max(shuffles, known.shape[1]), len(self.run.queries)
            Expected(float, 3).check("The table of log-odds", shape, known.dtype)
            if shape != known.shape:
                log_odds = np.full(shape, np.nan, np.float32)
                log_odds[: len(known), : known.shape[1]] = known
                self._write(masks, log_odds)

    def missing(self) -> NDArray[np.bool_]:
        """Subsets × shuffles, true for each retraining that is still to come."""
        return np.asarray(np.isnan(self.read()[1]).any(axis=2))

    def add(self, subset: int, shuffle: int, values: LogOdds) -> None:
        with locked(self.lock("file")):
            masks, log_odds = self.read()
            log_odds[subset, shuffle] = values
            self._write(masks, log_odds)

    def finished(self) -> GroundTruth:
        """The subsets whose every shuffle is done."""
        masks, log_odds = self.read()
        whole, names = ~np.isnan(log_odds).any(axis=(1, 2)), self._identity()
        return GroundTruth(masks[whole], log_odds[whole], names["train_uids"], names["query_uids"])

    def lock(self, name: object) -> Path:
        return self.path.with_name(f".{self.path.stem}-{name}.lock")

    def _identity(self) -> dict[str, str | list[str]]:
        return {
            "run_key": self.run.result["key"],
            "train_uids": [document["id"] for document in self.run.documents],
            "query_uids": [query["id"] for query in self.run.queries],
        }

    def _write(self, masks: Masks, log_odds: LogOdds) -> None:
        write_arrays(self.path, Format.RETRAINED, {"masks": masks, "log_odds": log_odds, **self._identity()})


def truth_name(design: Design) -> str:
    return f"{RETRAINED}/{design}.npz"


def read_truth(run: StoredRun) -> GroundTruth | None:
    """The run's retrainings on random subsets, as far as they have got. None until two subsets are done."""
    if (path := run.location.find(truth_name("subsets"))) is None:
        return None
    truth = TruthFile(run, path).finished()
    return truth if truth.subsets > 1 else None
