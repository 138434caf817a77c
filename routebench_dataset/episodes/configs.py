"""What each config holds. A split repeats one cycle of groups, so any first rows of it are balanced.

A group is the rows that share their x: one row, a pair, or the three renderings of `natural_language`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from routebench_dataset.episodes.regimes import contaminated
from routebench_dataset.episodes.registry import CONTRASTS, REGIMES, Contrast, Regime, check_registered
from routebench_dataset.episodes.settings import Settings, at_tiny_scale
from routebench_dataset.errors import check_choice
from routebench_dataset.files import validate

DEFAULT_ROWS = {"train": 12_000, "validation": 1_200, "test": 4_800, "test_ood": 4_800}
AMBIGUOUS_ROWS = 720
AMBIGUOUS_SHOTS = {"sparse_dense": 10, "clean_heavy": 12, "global_local": 16}
"""At the paper's scale, these leave about as much doubt as is wanted."""
SHOTS = (8, 16, 32, 64)
NONZERO_SHARES = (1 / 24, 1 / 12, 1 / 6, 1 / 3, 1 / 2, 3 / 4, 1)
OUTLIER_SHARES = (0, 1 / 32, 1 / 16, 1 / 8, 3 / 16, 1 / 4)


@dataclass(frozen=True)
class View:
    """How a row shows its numbers. Its name is the row's `variant`."""

    name: str
    surface: str | None = None
    order: Literal["drawn", "sorted", "shuffled"] = "drawn"


@dataclass(frozen=True)
class RowGroup:
    contrast: Contrast
    rows: tuple[tuple[Regime, View], ...]
    settings: Settings


BASE = View("base")
# The support is drawn in random order, so a shuffle would be no shift. Sorting by y is one.
SHIFTS = (View("format", "format"), View("order", order="sorted"), View("lexical", "lexical"))
PROSE = (
    View("prose", "prose"),
    View("prose_shuffled", "prose", "shuffled"),
    View("prose_paraphrased", "paraphrase"),
)


def _each_regime(settings: Settings, *views: View) -> list[RowGroup]:
    return [
        RowGroup(contrast, tuple((REGIMES[name], view) for view in views), settings)
        for contrast in map(CONTRASTS.__getitem__, settings.contrasts)
        for name in contrast.regimes
    ]


def _plain(settings: Settings) -> list[RowGroup]:
    return _each_regime(settings, BASE)


def _shifted(settings: Settings) -> list[RowGroup]:
    surfaces = [group for view in SHIFTS for group in _each_regime(settings, view)]
    prior = _each_regime(settings, View("prior"))
    favoured = [group for group in prior if group.rows[0][0].name in group.contrast.favoured]
    return [*surfaces, *prior, *surfaces, *favoured, *favoured]


def _nuisance(settings: Settings) -> list[RowGroup]:
    views = (View("template", "template"), *SHIFTS)
    return [group for view in views for group in _each_regime(settings, BASE, view)]


def _regime_swap(settings: Settings) -> list[RowGroup]:
    return [
        RowGroup(contrast, ((REGIMES[first], BASE), (REGIMES[second], View("swapped"))), settings)
        for contrast in map(CONTRASTS.__getitem__, settings.contrasts)
        for first, second in combinations(contrast.regimes, 2)
    ]


def _natural_language(settings: Settings) -> list[RowGroup]:
    return _each_regime(settings, *PROSE)


def _shots(settings: Settings) -> list[RowGroup]:
    groups = []
    for shots in SHOTS:
        changed = validate(Settings, settings.model_dump() | {"shots": shots}, "Settings of shots")
        groups += _each_regime(changed, View(f"shots={shots}"))
    return groups


def _fewer_shots(settings: Settings) -> list[RowGroup]:
    groups = []
    for contrast, shots in AMBIGUOUS_SHOTS.items():
        changes = {"shots": min(shots, settings.shots), "contrasts": (contrast,)}
        groups += _plain(validate(Settings, settings.model_dump() | changes, "Settings of ambiguous"))
    return groups


def _transitions(settings: Settings) -> list[RowGroup]:
    """A grade is labelled with the nearer end's regime. No solver is promised to win on it."""

    def grade(contrast: str, regime: Regime, variant: str, **change: tuple[int, int]) -> RowGroup:
        return RowGroup(CONTRASTS[contrast], ((regime, View(variant)),), settings.model_copy(update=change))

    groups = []
    for count in sorted({max(1, round(share * settings.dimensions)) for share in NONZERO_SHARES}):
        end = "sparse" if 2 * count < settings.nonzeros[1] + settings.dimensions else "dense"
        regime = replace(REGIMES[end], rule=REGIMES["sparse"].rule)
        groups.append(grade("sparse_dense", regime, f"nonzeros={count}", nonzeros=(count, count)))
    for count in sorted({round(share * settings.shots) for share in OUTLIER_SHARES}):
        regime = replace(REGIMES["heavy_tail" if count else "clean"], rule=contaminated)
        variant = f"outlier_fraction={count / settings.shots:g}"
        groups.append(grade("clean_heavy", regime, variant, outliers=(count, count)))
    return groups


@dataclass(frozen=True)
class Config:
    summary: str
    splits: Mapping[str, Callable[[Settings], list[RowGroup]]]
    contrasts: tuple[str, ...] | None = None
    """Those that the config always has, whatever the settings name."""
    in_doubt: bool = False
    """Whether only episodes whose regime is in doubt are kept, each with its posterior."""

    def default_rows(self, split: str) -> int:
        return AMBIGUOUS_ROWS if self.in_doubt else DEFAULT_ROWS[split]


_MAIN = {"train": _plain, "validation": _plain, "test": _plain, "test_ood": _shifted}
_PAPER_SCALE = {
    "pairwise": Config("Three contrasts of two regimes each", _MAIN),
    "four_way": Config("Four regimes on one law of x", _MAIN, ("four_way",)),
    "nuisance": Config("Pairs with the same numbers and another surface", {"test": _nuisance}),
    "regime_swap": Config("Pairs with the same x and template and the other regime", {"test": _regime_swap}),
    "natural_language": Config(
        "Each episode as prose, shuffled and paraphrased", {"test": _natural_language}
    ),
    "shots": Config("Supports of 8, 16, 32 and 64 points", {"test": _shots}),
    "transitions": Config(
        "Graded sparsity and outlier fraction", {"test": _transitions}, ("sparse_dense", "clean_heavy")
    ),
    "ambiguous": Config(
        "Episodes whose regime is in doubt, with its posterior",
        {"test": _fewer_shots},
        tuple(AMBIGUOUS_SHOTS),
        in_doubt=True,
    ),
}
CONFIGS = _PAPER_SCALE | {
    at_tiny_scale(name): replace(config, summary=f"{config.summary}, tiny")
    for name, config in _PAPER_SCALE.items()
}
# Four dimensions leave enough doubt with all the shots.
CONFIGS["ambiguous_tiny"] = replace(CONFIGS["ambiguous_tiny"], splits={"test": _plain})


def cycle(config: str, split: str, settings: Settings) -> list[RowGroup]:
    """The groups that a split repeats."""
    check_choice("config", config, CONFIGS)
    check_choice(f"split of {config}:", split, CONFIGS[config].splits)
    settings = settings.model_copy(update={"contrasts": CONFIGS[config].contrasts or settings.contrasts})
    check_registered(settings.contrasts, settings.solvers)
    return CONFIGS[config].splits[split](settings)
