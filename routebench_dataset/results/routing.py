"""The results of the `routing` metric, `eval episodes` and `baselines`. See docs/routing-metric.md."""

from typing import Generic, Literal, TypedDict, cast

from routebench_dataset.formats import Tag
from routebench_dataset.results.figures import Estimate, Figure, Intervals, Value, join_intervals
from routebench_dataset.results.model import ModelDescription


class RouteRecovery(TypedDict, Generic[Figure]):
    route_f1: Figure
    route_f1_multi: Figure | None
    oracle_agreement: Figure


class MarginSubset(RouteRecovery[Figure]):
    coverage: float


class Summary(RouteRecovery[Figure]):
    """The main figures of any set of rows."""

    rows: int
    unparseable: int
    unparseable_extra: int
    nrmse: Figure
    gap_closed: Figure
    gap_closed_within: Figure
    best_fixed: str | None
    best_fixed_nrmse: Figure
    oracle_nrmse: Figure
    solver_nrmse: dict[str, Figure]
    route_shares: dict[str, Figure]


class PairFigures(TypedDict, Generic[Figure]):
    nuisance_consistency: Figure | None
    regime_sensitivity: Figure | None
    nuisance_consistency_multi: Figure | None
    regime_sensitivity_multi: Figure | None


class VariantFigures(Summary[Figure], total=False):
    """A variant has these only if its rows are paired with others."""

    nuisance_consistency: Figure | None
    regime_sensitivity: Figure | None
    nuisance_consistency_multi: Figure | None
    regime_sensitivity_multi: Figure | None
    delta_nrmse: Figure


class RegimeFigures(TypedDict, Generic[Figure]):
    rows: int
    oracle_route: str
    nrmse: Figure
    solver_nrmse: dict[str, Figure]
    route_shares: dict[str, Figure]


class ResidualTracking(TypedDict, Generic[Figure]):
    weights: dict[str, Figure]
    explained: Figure


class SplitFigures(Summary[Figure], PairFigures[Figure]):
    per_regime: dict[str, RegimeFigures[Figure]]
    per_contrast: dict[str, Summary[Figure]]
    per_variant: dict[str, VariantFigures[Figure]]
    margin_subsets: dict[str, MarginSubset[Figure]]
    residual_tracking: dict[str, ResidualTracking[Figure] | None]
    unpaired_rows: int


class ShiftFigures(TypedDict, Generic[Figure]):
    """The figures that need `test_ood`."""

    nrmse_ood: Figure | None
    surface_shift_gap_closed: Figure | None
    prior_shift_gap_closed: Figure | None
    delta_nrmse: dict[str, Figure | None]


class SuiteFigures(SplitFigures[Figure], ShiftFigures[Figure]):
    """The figures of the split `scored_on`, with those of the others by `config/split`."""

    scored_on: str
    ood_composite: Figure | None
    others: dict[str, SplitFigures[Figure]]


class RoutingScores(SuiteFigures[Value]):
    """The metric's result without its tag, as `baselines` nests it and as the first release gave it."""

    intervals: Intervals


class RoutingResult(Tag, RoutingScores):
    pass


class EpisodesResult(RoutingResult):
    model: ModelDescription


class BaselinesResult(Tag):
    config: str
    seed: int
    train_rows: int
    baselines: dict[str, RoutingScores]
    skipped: dict[str, str]
    """Why each baseline that did not run could not."""


class ExpertLayer(TypedDict):
    expert_purity: float
    expert_mi: float
    experts_used: int


class ExpertScores(TypedDict):
    expert_purity: float
    expert_mi: float
    chance_purity: float
    layers: list[ExpertLayer]


class RouteMargin(TypedDict):
    route: str
    nrmse: dict[str, Value]
    """By solver."""
    margin: Value
    intervals: Intervals


class ContrastClaims(TypedDict):
    """What `verify` measures of one contrast."""

    regimes: dict[str, RouteMargin]
    auc: dict[str, float]
    """How well each cue that must not give the regime away finds it."""


FigureName = Literal[
    "nrmse",
    "nrmse_ood",
    "route_f1",
    "route_f1_multi",
    "oracle_agreement",
    "gap_closed",
    "gap_closed_within",
    "nuisance_consistency",
    "regime_sensitivity",
    "surface_shift_gap_closed",
    "prior_shift_gap_closed",
    "ood_composite",
]
"""The figures of a suite that tables list by name."""

SuiteEstimates = SuiteFigures[Estimate | None]


def routing_estimates(scores: RoutingScores) -> SuiteEstimates:
    estimates: SuiteEstimates = join_intervals(scores, scores["intervals"])
    return estimates


def figure_named(figures: Summary[Figure], name: FigureName) -> Figure | None:
    """A figure of a suite, or of a part of one. A contrast or a variant lacks some, and gives None."""
    return cast(SuiteFigures[Figure], figures).get(name)
