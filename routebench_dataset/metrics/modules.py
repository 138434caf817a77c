"""The `evaluate` classes: a thin face on the scoring functions and, given a model, on the workflows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import evaluate
from datasets import Features, Json, Value

from routebench_dataset.errors import InputError
from routebench_dataset.formats import Format, Tag
from routebench_dataset.results.routing import EpisodesResult, RoutingResult
from routebench_dataset.results.selectivity import RulesResult, SelectivityResult


class _RowMetric(evaluate.Metric, ABC):
    """Keeps its inputs as they come. `evaluate` would cast them through Arrow, which turns a missing key into
    None, and share a cache file between concurrent metrics."""

    prediction_type: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_process != 1:
            raise InputError("Gather the predictions in one process: these figures cannot be averaged.")
        self._predictions: list[Any] = []
        self._references: list[Any] = []

    def __len__(self) -> int:
        return len(self._references)

    def add(self, *, prediction: Any, reference: Any) -> None:
        """Keep one prediction and its row for `compute`."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Iterable[Any], references: Iterable[Any]) -> None:
        """Keep predictions and their rows for `compute`."""
        predictions, references = list(predictions), list(references)
        if len(predictions) != len(references):
            raise InputError(f"There are {len(predictions)} predictions for {len(references)} references.")
        self._predictions += predictions
        self._references += references

    def compute(
        self, *, predictions: Any = None, references: Any = None, model: Any = None, **options: Any
    ) -> Any:
        """Score predictions against dataset rows, or ask a model and score that.

        Args:
            predictions: One a row. They join those that `add` and `add_batch` have kept.
            references: The dataset's rows.
            model: Instead of both, any MODEL of `routebench eval`.
            **options: Arguments of the scoring function or, with `model`, of the evaluation.

        Returns:
            The result of the scoring function or of the evaluation.

        Raises:
            InputError: Both a model and predictions are given, or neither is, or they cannot be scored.
        """
        given = [value is not None for value in (predictions, references)]
        if model is not None:
            if any(given) or len(self):
                raise InputError("Give a model, or predictions and references, not both.")
            return self._ask(model, **options)
        if any(given) != all(given) or not (any(given) or len(self)):
            raise InputError("Give predictions and references, or a model.")
        if len(self):
            if any(given):
                self.add_batch(predictions=predictions, references=references)
            predictions, references = self._predictions, self._references
            self._predictions, self._references = [], []
        return self._compute(predictions=predictions, references=references, **options)

    def _info(self) -> Any:
        description, _, inputs = (type(self).__doc__ or "").partition("\n\n")
        features = Features(predictions=Value(self.prediction_type), references=Json())
        return evaluate.MetricInfo(description, citation="", features=features, inputs_description=inputs)

    @abstractmethod
    def _ask(self, model: Any, **options: Any) -> Tag: ...


class Routing(_RowMetric):
    """RouteBench: NRMSE, route F1 and the share of the oracle router's gap that a model closes.

    Give `predictions` (numbers), `references` (the dataset's rows) and perhaps `extra_predictions` (16 a
    row). Or give `model`, with any argument of `routebench_dataset.evaluate_episodes`.
    """

    prediction_type = "float64"

    def _compute(self, **arguments: Any) -> RoutingResult:
        from routebench_dataset.scoring.routing import score_routing

        return score_routing(**arguments)

    def _ask(self, model: Any, **options: Any) -> EpisodesResult:
        from routebench_dataset.workflows.evaluate_episodes import evaluate_episodes

        return evaluate_episodes(model, **options)


class Selectivity(_RowMetric):
    """Cedar/Birch: accuracy and selectivity in each condition, from direct to retrieval, gold and self.

    Give `predictions` (the chosen strings) and `references` (rows of a `questions` config).
    Or give `model`, with any argument of `routebench_dataset.evaluate_rules`.
    """

    prediction_type = "string"

    def _compute(self, **arguments: Any) -> SelectivityResult:
        from routebench_dataset.scoring.selectivity import score_selectivity

        return {**Format.SELECTIVITY.tag, **score_selectivity(**arguments)}

    def _ask(self, model: Any, **options: Any) -> RulesResult:
        from routebench_dataset.workflows.evaluate_rules import evaluate_rules

        return evaluate_rules(model, **options)
