"""The results of `train lora` and `train dense`, as in `result.json`. See docs/sweep.md and docs/dense.md."""

from typing import Any, NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.figures import Value
from routebench_dataset.results.routing import ExpertScores, RoutingScores
from routebench_dataset.results.selectivity import ConditionSummary, SelectivityScores

Cell = dict[str, Any]
"""A place in a grid: a value for each axis. Runs that differ only in their seed share one."""


class RunHeader(Tag):
    """What a run is, which is known before it starts."""

    name: str
    key: str
    """A hash of the kind, the cell, the seed and the settings."""
    cell: Cell
    seed: int
    settings: dict[str, Any]
    """Everything else that the result depends on, resolved, with no local path."""
    base_files: NotRequired[dict[str, str]]
    """For a base model in a folder, the XXH128 of its weights, config and tokenizer, by file."""


class Outcome(TypedDict):
    """What the work of any kind of run gives."""

    model: dict[str, Any]
    """The back end's own description."""
    summary: dict[str, Value]
    """The figures that a sweep's table shows."""


class RunResult(RunHeader, Outcome):
    versions: dict[str, str]
    steps: int
    seconds: float
    """Since the run last resumed."""
    folder: NotRequired[str]
    """Returned to the caller, and never stored."""


class Perplexity(TypedDict):
    base: float
    adapter: float
    tokens: int


class CheckpointScores(TypedDict):
    step: int
    summary: dict[str, Value]
    """As the run's own, less the perplexity."""


class OutOfMemory(TypedDict):
    """From this step on, the run split each step into this many passes."""

    step: int
    accumulation: int


class LoraOutcome(Outcome):
    data_seed: NotRequired[int | None]
    """The seed of the rules and the documents. None for a user's own corpus, and absent from earlier runs."""
    pace: dict[str, int | bool]
    """The runtime's settings at the end of the run."""
    processes: int
    exposures: float
    """How often each document was read."""
    checkpoint_steps: list[int]
    final_loss: float
    scores: SelectivityScores | None
    shortcuts: NotRequired[dict[str, ConditionSummary]]
    """What answerers that know no rule score on the same questions."""
    perplexity: Perplexity
    checkpoint_scores: NotRequired[list[CheckpointScores]]
    """One for each of `checkpoint_steps`, if that was asked for."""
    out_of_memory: NotRequired[list[OutOfMemory]]


class LoraResult(RunResult, LoraOutcome):
    pass


class LoraStep(TypedDict):
    """A line of `steps.jsonl`."""

    step: int
    learning_rate: float
    loss: float
    documents: list[str]
    accumulation: NotRequired[int]
    """Its passes, if lack of memory made them more than the runtime asked for."""


class TrainedOn(TypedDict):
    device: str
    dtype: str
    processes: int
    from_step: int
    """0 unless the run was resumed. The times are those since this step."""
    seconds: float
    cpu_seconds: float


class CurvePoint(TypedDict):
    step: int
    loss: float
    learning_rate: float
    validation: dict[str, dict[str, Value]]
    """A few figures for each config."""


class DenseTraining(TypedDict):
    trained_parameters: int
    trained_on: TrainedOn
    curve: list[CurvePoint]


class TrueTargetScores(TypedDict):
    """The route figures of a predictor that knows every answer."""

    route_f1: Value
    route_f1_multi: Value


class DenseScores(TypedDict):
    """The first three have an entry for each config that was trained on."""

    routing: dict[str, RoutingScores]
    true_target: dict[str, TrueTargetScores]
    experts: dict[str, ExpertScores]
    not_scored: dict[str, str]
    """Why each split or variant that was left out could not be scored."""
    identical_nuisance_pairs: NotRequired[Value]


class DenseOutcome(Outcome, DenseTraining, DenseScores):
    parameters: int


class DenseResult(RunResult, DenseOutcome):
    pass
