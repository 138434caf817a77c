"""The `evaluate` classes: they call the scoring functions or, given a model, the evaluations."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import evaluate
from datasets import Features, Json, Value

from routebench_dataset.attribution.files import as_scores
from routebench_dataset.cards import CATT, ROUTEBENCH, bibtex
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.formats import Format, Tag
from routebench_dataset.results.attribution import AttributionResult
from routebench_dataset.results.routing import EpisodesResult, RoutingResult
from routebench_dataset.results.selectivity import RulesResult, SelectivityResult
from routebench_dataset.scoring import routing_inputs, selectivity_inputs
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.inputs import one_per_row, plain_rows
from routebench_dataset.scoring.routing import score_routing
from routebench_dataset.scoring.selectivity import score_selectivity

# What `evaluate.load` passes to every module, for its cache and for several processes.
LOAD_OPTIONS = ("process_id", "num_process", "cache_dir", "keep_in_memory", "experiment_id", "hash")


class _Module(evaluate.Metric, ABC):
    """Keeps its inputs as they come. `evaluate` would cast them through Arrow, which turns a missing key into
    None, and share a cache file between concurrent metrics."""

    prediction_type: str
    source: str
    """The BibTeX of the work whose experiment it scores."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        unused = [name for name in kwargs if name not in (*LOAD_OPTIONS, "config_name")]
        if unused or self.config_name != "default":
            name = unused[0] if unused else f"The config name {self.config_name!r}"
            raise InputError(f"{name} has no effect when the metric is loaded. Give options to `compute`.")
        if self.num_process != 1:
            raise InputError("Gather the predictions in one process: these metrics cannot be averaged.")

    def _info(self) -> Any:
        description, _, inputs = (type(self).__doc__ or "").partition("\n\n")
        features = Features(predictions=Value(self.prediction_type), references=Json())
        return evaluate.MetricInfo(
            description, bibtex(self.source), features=features, inputs_description=inputs
        )


class _RowMetric(_Module):
    """Scores one prediction a row, which may come in batches."""

    columns: Sequence[str]
    """Those that scoring reads."""
    scorer: Callable[..., Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._predictions: list[Any] = []
        self._references: list[Any] = []

    def __len__(self) -> int:
        return len(self._references)

    def add(self, *, prediction: Any, reference: Any) -> None:
        """Keep one prediction and its row for `compute`."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Any, references: Any) -> None:
        """Keep predictions and their rows for `compute`, in any form that it takes."""
        rows = plain_rows(references, self.columns)
        self._predictions += one_per_row(
            predictions, "predictions", [row.get("id") for row in rows], references
        )
        self._references += rows

    def compute(
        self, *, predictions: Any = None, references: Any = None, model: Any = None, **options: Any
    ) -> Any:
        """Score predictions against dataset rows, or ask a model and score that.

        Args:
            predictions: One a row. They join those that `add` and `add_batch` have kept.
            references: The dataset's rows.
            model: Instead of both, any model that the evaluation takes.
            **options: Arguments of the scoring function or, with `model`, of the evaluation.

        Returns:
            The result of the scoring function or of the evaluation.

        Raises:
            InputError: Both a model and predictions are given, or neither is, or they cannot be scored,
                or an option does not apply.
        """
        given = [value is not None for value in (predictions, references)]
        if model is not None:
            if any(given) or len(self):
                raise InputError("Give a model, or predictions and references, not both.")
            return self._ask(model, **options)
        if any(given) != all(given) or not (any(given) or len(self)):
            raise InputError("Give predictions and references, or a model.")
        self._check_options(options)
        if len(self):
            if any(given):
                self.add_batch(predictions=predictions, references=references)
            predictions, references = self._predictions, self._references
            self._predictions, self._references = [], []
        return self._compute(predictions=predictions, references=references, **options)

    def _check_options(self, options: dict[str, Any]) -> None:
        offered = list(inspect.signature(self.scorer).parameters)[2:]
        for name in options:
            check_choice("option for scoring predictions:", name, offered)

    @abstractmethod
    def _ask(self, model: Any, **options: Any) -> Tag: ...


class Routing(_RowMetric):
    """RouteBench: NRMSE, route F1 and the share of the oracle router's gap that a model closes.

    Give `predictions` (numbers), `references` (the dataset's rows) and perhaps `extra_predictions` (16 a
    row). Or give `model`, which may be a scikit-learn estimator or a function of arrays, with any argument of
    `routebench_dataset.evaluate_episodes`.
    """

    prediction_type = "float64"
    source = ROUTEBENCH
    columns = routing_inputs.COLUMNS
    scorer = staticmethod(score_routing)

    def _compute(self, **arguments: Any) -> RoutingResult:
        return score_routing(**arguments)

    def _ask(self, model: Any, **options: Any) -> EpisodesResult:
        from routebench_dataset.evaluation.episodes import evaluate_episodes

        return evaluate_episodes(model, **options)


class Selectivity(_RowMetric):
    """Cedar/Birch: accuracy and selectivity in each condition, from direct to retrieval, gold and self.

    Give `predictions` (the chosen strings) and `references` (rows of a `questions` config).
    Or give `model`, with any argument of `routebench_dataset.evaluate_rules`.
    """

    prediction_type = "string"
    source = CATT
    columns = selectivity_inputs.COLUMNS
    scorer = staticmethod(score_selectivity)

    def _compute(self, **arguments: Any) -> SelectivityResult:
        return {**Format.SELECTIVITY.tag, **score_selectivity(**arguments)}

    def _ask(self, model: Any, **options: Any) -> RulesResult:
        from routebench_dataset.evaluation.rules import evaluate_rules

        return evaluate_rules(model, **options)


class Attribution(_Module):
    """Data attribution on Cedar/Birch: Recall@N, AUC, MRR and LDS, beside random and BM25.

    Give `predictions`: an .npz in CATT's layout, or a dict of its arrays. Add `references` (rows of a
    `queries` config) and `documents` (rows of the corpus), or any argument of
    `routebench_dataset.evaluate_attribution`, such as `run`.
    """

    prediction_type = "float32"
    source = CATT

    def add(self, **_: Any) -> None:
        """Refused, since the scores are one matrix."""
        raise InputError("Attribution scores do not come in batches. Give the whole matrix to `compute`.")

    add_batch = add

    def compute(
        self, *, predictions: Any = None, references: Any = None, documents: Any = None, **options: Any
    ) -> AttributionResult:
        """Score an attribution method.

        Args:
            predictions: An .npz, or a dict with `scores`, `query_uids` and `train_uids`.
            references: The queries' rows.
            documents: The corpus's rows.
            **options: Instead of those rows, arguments of `evaluate_attribution`, such as `run`.

        Returns:
            The result of `evaluate_attribution`.

        Raises:
            InputError: The scores cannot be joined to the rows, or an option does not apply.
        """
        from routebench_dataset.attribution.evaluate import evaluate_attribution

        if predictions is None:
            raise InputError("Give predictions: an .npz of scores, or a dict of its arrays.")
        for name in options:
            check_choice("option", name, list(inspect.signature(evaluate_attribution).parameters)[1:])
        if references is None and documents is None:
            return evaluate_attribution(predictions, **options)
        if options or references is None or documents is None:
            raise InputError("Give references (the queries) with documents, and then no other option.")
        return score_attribution(as_scores(predictions), references, documents)
