"""A run's ground truth: the subsets, their retrained log-odds on disk, and each category's effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from routebench_dataset.attribution.files import Expected, read_arrays, write_arrays
from routebench_dataset.attribution.results import CategoryEffects, Effect
from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256
from routebench_dataset.formats import RETRAINED, Format
from routebench_dataset.locks import locked
from routebench_dataset.rules import Document
from routebench_dataset.rules.documents import DECOY
from routebench_dataset.scoring.lds import GroundTruth
from routebench_dataset.statistics import effect_interval

SHIPPED = Path(__file__).parent / RETRAINED
"""The ground truth of two recipes' runs, each in a folder named RECIPE-TRAINING_KEY."""
DECIDE_TRAINING = ("model", "model_files", "dtype", "training", "rules_sha256", "corpus_sha256", "masked")
MAX_SUBSETS = 10_000
MAX_SHUFFLES = 100
ARRAYS = {
    "run_key": Expected(str, 0),
    "masks": Expected(bool, 2),
    "log_odds": Expected(float, 3),
    "train_uids": Expected(str, 1),
    "query_uids": Expected(str, 1),
    "queries_sha256": Expected(str, 0, required=False),
}

Design = Literal["subsets", "categories"]
Masks = NDArray[np.bool_]
LogOdds = NDArray[np.float32]


class RetrainPlan(BaseModel):
    """The retrainings to make.

    Args:
        subsets: How many random subsets. With None, each category is left out in turn.
        keep: The share of the documents in a random subset.
        shuffles: Retrainings on each subset.
        seed: Draws the subsets.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    subsets: int | None = Field(ge=2, le=MAX_SUBSETS)
    keep: float = Field(0.5, gt=0, lt=1)
    shuffles: int = Field(3, ge=1, le=MAX_SHUFFLES)
    seed: int = Field(0, ge=0)

    @property
    def design(self) -> Design:
        return "categories" if self.subsets is None else "subsets"

    def masks(self, documents: Sequence[Document]) -> Masks:
        if self.subsets is None:
            return without_each_category(documents)
        return random_subsets(len(documents), self.subsets, self.keep, self.seed)


def random_subsets(documents: int, subsets: int, keep: float, seed: int) -> Masks:
    """All of one size, and blind to the categories. More subsets begin with the same ones."""
    size = round(keep * documents)
    if not 0 < size < documents:
        raise InputError(f"A share of {keep:g} keeps {size} of {documents} documents, so no subsets differ.")
    draws = (np.random.default_rng([seed, index]) for index in range(subsets))
    return np.array([draw.permutation(documents) < size for draw in draws])


def without_each_category(documents: Sequence[Document]) -> Masks:
    """The first keeps everything, to compare with. Then each category is left out, in their order."""
    if "category_id" not in documents[0]:
        raise InputError("A corpus of yours has no categories to leave out. Use --subsets.")
    categories = np.array([document["category_id"] for document in documents])
    names = list(dict.fromkeys(categories))
    if len(names) < 2:
        raise InputError("The run has one category, so without it there is nothing to train on.")
    return np.array([np.ones(len(documents), bool), *(categories != name for name in names)])


@dataclass(frozen=True)
class TruthFile:
    """`retrained/subsets.npz`, one numbered like it, or `retrained/categories.npz`, in a run's folder.

    It holds the masks and every query's log-odds, with NaN for a retraining that is still to come. Workers
    rewrite it in one step, under a lock, so it is whole whenever they are stopped.
    """

    run: StoredRun
    path: Path

    def read(self) -> tuple[Masks, LogOdds]:
        """Subsets × documents, and subsets × shuffles × queries."""
        arrays = read_arrays(self.path, Format.RETRAINED, ARRAYS)
        if self.queries_sha256() != self.run.queries_sha256:
            raise InputError(f"{self.path} was made for other queries.")
        identity = self._identity()
        if self.shipped:  # its folder's name says which runs it is for
            del identity["run_key"]
        if any(arrays[name].tolist() != value for name, value in identity.items()):
            raise InputError(f"{self.path} was made for another run than {self.run.result['name']}.")
        masks, log_odds = arrays["masks"], arrays["log_odds"]
        subsets, _, queries = log_odds.shape
        if masks.shape != (subsets, len(self.run.documents)) or queries != len(self.run.queries):
            raise InputError(f"{self.path} is damaged: its arrays differ in their sizes.")
        return masks, log_odds

    @property
    def shipped(self) -> bool:
        return self.path.is_relative_to(SHIPPED)

    def queries_sha256(self) -> str | None:
        name = "queries_sha256"
        stored = read_arrays(self.path, Format.RETRAINED, {name: ARRAYS[name]})
        return str(stored[name]) if stored else None

    def subset_size(self) -> int:
        return int(self.read()[0][0].sum())

    def plan(self, masks: Masks, shuffles: int) -> None:
        """Make room for these retrainings. What the file holds is kept, so a plan only ever grows."""
        Expected(bool, 2).check("The table of masks", masks.shape, masks.dtype)
        with locked(self.lock("file")):
            nothing = masks[:0], np.empty((0, 0, len(self.run.queries)), np.float32)
            earlier, known = self.read() if self.path.is_file() else nothing
            if not np.array_equal(earlier[: len(masks)], masks[: len(earlier)]):
                raise InputError(
                    f"{self.path} holds other subsets, which keep {earlier[0].sum()} documents each. "
                    "Give the --seed that made them, or move the file away."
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
            **({"queries_sha256": self.run.queries_sha256} if self.run.queries_sha256 else {}),
        }

    def _write(self, masks: Masks, log_odds: LogOdds) -> None:
        write_arrays(self.path, Format.RETRAINED, {"masks": masks, "log_odds": log_odds, **self._identity()})


def truth_name(design: Design, number: int = 1) -> str:
    return f"{RETRAINED}/{design}{f'-{number}' * (number > 1)}.npz"


def truth_files(run: StoredRun) -> list[TruthFile]:
    """Those that LDS can use: the run's, and then any for other shares that come with the package."""
    kept = [file for file in _kept_files(run) if file.finished().subsets > 1]
    sizes = [file.subset_size() for file in kept]
    paths = SHIPPED.glob(f"*-{training_key(run.result['settings'], run.result['seed'])}/*.npz")
    shipped = [TruthFile(run, path) for path in sorted(paths, key=lambda path: path.stem)]
    return kept + [file for file in shipped if file.subset_size() not in sizes]


def training_key(settings: Mapping[str, Any], seed: int) -> str:
    """Equal for runs that train one adapter, however they are scored and whichever command made them."""
    in_steps = {**settings, "training": settings["training"] | {"epochs": None}}  # the steps are always there
    return json_sha256([seed, *map(in_steps.get, DECIDE_TRAINING)])[:16]


def _kept_files(run: StoredRun) -> Iterator[TruthFile]:
    """The run's retrainings on random subsets for these queries: a file for each share, the oldest first."""
    for number in count(1):
        if (path := run.location.find(truth_name("subsets", number))) is None:
            return
        if (file := TruthFile(run, path)).queries_sha256() == run.queries_sha256:
            yield file


def plan_truth(run: StoredRun, folder: Path, plan: RetrainPlan) -> TruthFile:
    """The file of these retrainings, with room for them. Subsets of another size get a file of their own."""
    masks, file = plan.masks(run.documents), TruthFile(run, folder / truth_name(plan.design))
    with locked(file.lock("choice")):
        if plan.design == "subsets":
            paths = (folder / truth_name("subsets", number) for number in count(1))
            new = TruthFile(run, next(path for path in paths if not path.exists()))
            file = next((one for one in _kept_files(run) if one.subset_size() == masks[0].sum()), new)
        file.plan(masks, plan.shuffles)
    return file


def category_effects(run: StoredRun, truth: GroundTruth) -> CategoryEffects:
    """From the retrainings of `without_each_category`. A category that the run never read does not count."""
    left_out = np.array([run.documents[int(mask.argmin())]["category_id"] for mask in truth.masks[1:]])
    asked = np.array([query["category_id"] for query in run.queries])
    trained = np.isin(asked, left_out)
    asked, log_odds = asked[trained], truth.log_odds[..., trained].astype(float)
    whole, without = log_odds[:1], log_odds[1:]

    # Each of these is categories left out × queries.
    change = (without - whole).mean(axis=1)
    assert run.rules
    properties = {category.id: frozenset(category.properties) for category in run.rules.categories}
    same, decoys = left_out[:, None] == asked, left_out[:, None] == np.char.add(asked, DECOY)
    alike = np.array(
        [
            [properties.get(one.removesuffix(DECOY)) == properties[other] for other in asked]
            for one in left_out
        ]
    )
    twins = alike & ~same & ~decoys

    def effect(chosen: NDArray[np.bool_]) -> Effect:
        columns = [asked == name for name in left_out if chosen[:, asked == name].any()]
        changes = [float(change[chosen & column].mean()) for column in columns]
        return {
            "accuracy": float((without > 0).mean(axis=1)[chosen].mean()),
            "log_odds": float(without.mean(axis=1)[chosen].mean()),
            "change": float(np.mean(changes)),
            "change_interval": effect_interval(changes),
        }

    effects: CategoryEffects = {
        "accuracy": float((whole > 0).mean()),
        "log_odds": float(whole.mean()),
        "without_own": effect(same),
        "without_alike": effect(twins) if twins.any() else None,
        "without_other": effect(~alike) if not alike.all() else None,
        "own_matters_most": float((left_out[change.argmin(axis=0)] == asked).mean()),
    }
    return effects | {"without_decoys": effect(decoys)} if decoys.any() else effects
