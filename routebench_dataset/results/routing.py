"""The results of the `routing` metric, `eval episodes` and `baselines`. See docs/routing-metric.md."""

from typing import Generic, Literal, TypedDict, cast

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Estimate, Intervals, Score, Value, join_intervals


class RouteRecovery(TypedDict, Generic[Score]):
    route_f1: Score
    route_f1_multi: Score | None
    oracle_agreement: Score


class MarginSubset(RouteRecovery[Score]):
    coverage: float


class Summary(RouteRecovery[Score]):
    """The main figures of any set of rows."""

    rows: int
    unparseable: int
    unparseable_extra: int
    nrmse: Score
    gap_closed: Score
    gap_closed_within: Score
    best_fixed: str | None
    best_fixed_nrmse: Score
    oracle_nrmse: Score
    solver_nrmse: dict[str, Score]
    route_shares: dict[str, Score]


class PairMetrics(TypedDict, Generic[Score]):
    nuisance_consistency: Score | None
    regime_sensitivity: Score | None
    nuisance_consistency_multi: Score | None
    regime_sensitivity_multi: Score | None


class VariantMetrics(Summary[Score], total=False):
    """A variant has these only if its rows are paired with others."""

    nuisance_consistency: Score | None
    regime_sensitivity: Score | None
    nuisance_consistency_multi: Score | None
    regime_sensitivity_multi: Score | None
    delta_nrmse: Score


class RegimeMetrics(TypedDict, Generic[Score]):
    rows: int
    oracle_route: str
    nrmse: Score
    solver_nrmse: dict[str, Score]
    route_shares: dict[str, Score]


class ResidualTracking(TypedDict, Generic[Score]):
    weights: dict[str, Score]
    explained: Score


class SplitMetrics(Summary[Score], PairMetrics[Score]):
    per_regime: dict[str, RegimeMetrics[Score]]
    per_contrast: dict[str, Summary[Score]]
    per_variant: dict[str, VariantMetrics[Score]]
    margin_subsets: dict[str, MarginSubset[Score]]
    residual_tracking: dict[str, ResidualTracking[Score] | None]
    unpaired_rows: int


class ShiftMetrics(TypedDict, Generic[Score]):
    """The figures that need `test_ood`."""

    nrmse_ood: Score | None
    surface_shift_gap_closed: Score | None
    prior_shift_gap_closed: Score | None
    delta_nrmse: dict[str, Score | None]


class SuiteMetrics(SplitMetrics[Score], ShiftMetrics[Score]):
    """The figures of the split `scored_on`, with those of the others by `config/split`."""

    scored_on: str
    ood_composite: Score | None
    others: dict[str, SplitMetrics[Score]]


class RoutingScores(SuiteMetrics[Value]):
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


MetricName = Literal[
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

SuiteEstimates = SuiteMetrics[Estimate | None]


def routing_estimates(scores: RoutingScores) -> SuiteEstimates:
    estimates: SuiteEstimates = join_intervals(scores, scores["intervals"])
    return estimates


def metric_named(figures: Summary[Score], name: MetricName) -> Score | None:
    """A figure of a suite, or of a part of one. A contrast or a variant lacks some, and gives None."""
    return cast(SuiteMetrics[Score], figures).get(name)
