"""RouteBench's metrics, and the results of the `routing` module, `eval episodes` and `baselines`."""

from typing import Generic, Literal, TypedDict, cast

from routebench_dataset.formats import Tag
from routebench_dataset.marks import ModelDescription
from routebench_dataset.statistics import Estimate, Intervals, Score, Value, join_intervals
from routebench_dataset.tables import Metric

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
    "sharpness",
    "blending",
]
METRICS: dict[MetricName, Metric] = {
    "nrmse": Metric(
        "NRMSE",
        "The error of the answers: their root mean squared error, divided by the standard deviation of the "
        "right answers. It is taken in each regime, and then averaged. 0 is perfect.",
        better="lower",
        chance="Always answering with the mean scores 1.",
        digits=3,
    ),
    "nrmse_ood": Metric(
        "OOD NRMSE",
        "NRMSE out of distribution, on episodes with a shift that training did not have: other number "
        "formats (format), examples sorted by y (order), other words around them (lexical), or other "
        "frequencies of the regimes (prior).",
        better="lower",
        chance="Always answering with the mean scores 1.",
        spelled="OOD( NRMSE)?",
        digits=3,
    ),
    "route_f1": Metric(
        "Route F1",
        "How well a model’s routes match the regimes’ routes, from 0 to 100: the F1 score of each true "
        "route, averaged within a contrast and then over contrasts.",
        better="higher",
        chance="A route that ignores the regime scores at most 50 on a contrast of two regimes, and 25 on "
        "four-way.",
        spelled="(route )?F1",
        digits=1,
    ),
    "route_f1_multi": Metric(
        "Multi-query F1",
        "Route F1 when each route is read from the answers to 16 extra queries on the same examples.",
        better="higher",
        chance="A route that ignores the regime scores at most 50 on a contrast of two regimes, and 25 on "
        "four-way.",
        digits=1,
    ),
    "gap_closed": Metric(
        "Gap closed",
        "How far the error has come from the best fixed solver’s towards the oracle router’s, in percent. "
        "It is negative for a model that trails that solver, and can pass 100. On the pairwise configs x "
        "alone closes part of it, so it is no evidence of routing there.",
        better="higher",
        chance="The best fixed solver scores 0.",
        digits=1,
    ),
    "gap_closed_within": Metric(
        "Gap closed within contrasts",
        "Gap closed, starting from the best fixed solver of each contrast. Knowing the contrast earns "
        "nothing here, so this is the metric that bears on routing. The oracle router scores 100.",
        better="higher",
        chance="Each contrast’s best fixed solver scores 0, though a fixed blend of solvers can score a "
        "little more.",
        digits=1,
    ),
    "nuisance_consistency": Metric(
        "Consistency",
        "The percentage of episodes that keep their route when the same numbers are worded, formatted or "
        "ordered differently.",
        better="higher",
        chance="A random choice among four solvers scores 25. A model that always takes one route scores "
        "100, so read it with sensitivity.",
        digits=1,
    ),
    "regime_sensitivity": Metric(
        "Sensitivity",
        "The percentage of regime swaps after which the route has changed, and is the new regime’s. A swap "
        "keeps x and the wording, and draws y from another regime.",
        better="higher",
        chance="A route that ignores the regime scores at most 25, and a fixed solver 0.",
        digits=1,
    ),
    "oracle_agreement": Metric(
        "Oracle agreement",
        "The percentage of episodes on which the model’s route is the regime’s.",
        better="higher",
        chance="Over all episodes, a route that ignores the regime scores at most 50 on a contrast of two "
        "regimes, and 25 on four-way.",
        digits=1,
        main=False,
    ),
    "surface_shift_gap_closed": Metric(
        "Surface-shift gap closed",
        "Gap closed on episodes with a format, order or lexical shift.",
        better="higher",
        chance="The best fixed solver scores 0.",
        digits=1,
        main=False,
    ),
    "prior_shift_gap_closed": Metric(
        "Prior-shift gap closed",
        "Gap closed on episodes in which some regimes are three times as common as the others.",
        better="higher",
        chance="The best fixed solver scores 0.",
        digits=1,
        main=False,
    ),
    "ood_composite": Metric(
        "OOD composite",
        "The mean of four metrics, each held between 0 and 100: gap closed under the format, order and "
        "lexical shifts, prior-shift gap closed, consistency and sensitivity. The formula is ours, so it "
        "cannot be compared with the RouteBench paper’s.",
        better="higher",
        chance="The best fixed solver scores about 25, all of it for consistency.",
        digits=1,
        main=False,
    ),
    "sharpness": Metric(
        "Sharpness",
        "On episodes whose regime is in doubt, how steeply a model’s weight on one regime rises with the "
        "evidence for it, against the Bayesian average’s. That average scores 1, and a hard choice far more, "
        "up to 16. A choice that is made on noisy evidence looks softer than it is.",
        better="The Bayesian average, at 1, has the least error.",
        chance="A fixed blend scores 0.",
        digits=2,
        main=False,
    ),
    "blending": Metric(
        "Blending",
        "How far between two regimes’ predictions a model’s answers lie within one episode, against the "
        "Bayesian average’s. It needs the extra queries. An error that all of an episode’s answers share "
        "lowers it, and a choice between imperfect solvers can raise it, so read it with sharpness.",
        better="The Bayesian average scores 1, and a fixed blend more.",
        chance="A hard choice scores 0, however noisy its evidence.",
        digits=2,
        main=False,
    ),
}
"""The metrics of a suite, by their key in the result and in the order of the tables' columns."""

ABOVE_BAYES = Metric(
    "Above Bayes",
    "By what percentage a predictor’s NRMSE exceeds the Bayesian reference’s, on the same episodes.",
    better="lower",
    digits=1,
)
DELTA_NRMSE = Metric(
    "ΔNRMSE",
    "The rise in NRMSE that a shift or an edit causes.",
    better="lower",
    chance="No effect is 0.",
    spelled="((format|order|lexical) shift )?ΔNRMSE",
    digits=3,
)
EXPERT_METRICS: dict[Literal["expert_purity", "chance_purity", "expert_mi"], Metric] = {
    "expert_purity": Metric(
        "Expert purity",
        "In a mixture of experts, the percentage of the episodes sent to an expert that have that expert’s "
        "commonest route, averaged over layers.",
        better="higher",
        chance="It is read against chance purity.",
        digits=1,
    ),
    "chance_purity": Metric(
        "Chance purity",
        "The share of the commonest route among all episodes, which is the expert purity of experts that "
        "are chosen without regard to the route.",
        digits=1,
    ),
    "expert_mi": Metric(
        "Expert MI",
        "How much the chosen expert tells about the regime’s route: their mutual information, scaled to run "
        "from 0 to 1, and averaged over layers.",
        better="higher",
        chance="Experts that are chosen without regard to the route score about 0.",
        digits=2,
    ),
}


class RouteRecovery(TypedDict, Generic[Score]):
    route_f1: Score
    route_f1_multi: Score | None
    oracle_agreement: Score


class MarginSubset(RouteRecovery[Score]):
    coverage: float


class Sharpness(TypedDict, Generic[Score], total=False):
    """Only the rows of `ambiguous` give these."""

    sharpness: Score
    blending: Score
    weight_curve: dict[str, Score]
    """By the posterior's log-odds for a contrast's first regime: the mean weight that it gets."""


class Summary(RouteRecovery[Score], Sharpness[Score]):
    """The main metrics of any set of rows."""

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
    """The metrics that need `test_ood`."""

    nrmse_ood: Score | None
    surface_shift_gap_closed: Score | None
    prior_shift_gap_closed: Score | None
    delta_nrmse: dict[str, Score | None]


class SuiteMetrics(SplitMetrics[Score], ShiftMetrics[Score]):
    """The metrics of the split `scored_on`, with those of the others by `config/split`."""

    scored_on: str
    ood_composite: Score | None
    others: dict[str, SplitMetrics[Score]]


class RoutingScores(SuiteMetrics[Value]):
    """The metric's result without its tag, as `baselines` and a run nest it."""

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


SuiteEstimates = SuiteMetrics[Estimate | None]


def routing_estimates(scores: RoutingScores) -> SuiteEstimates:
    estimates: SuiteEstimates = join_intervals(scores, scores["intervals"])
    return estimates


def metric_named(metrics: Summary[Score], name: MetricName) -> Score | None:
    """A metric of a suite, or of a part of one. A contrast or a variant lacks some, and gives None."""
    return cast(SuiteMetrics[Score], metrics).get(name)
