"""lm-eval asks the model; the questions and the metrics are ours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from routebench_dataset.data.load_context import choose_context
from routebench_dataset.data.load_rules import load_rules
from routebench_dataset.models.scored import best_choice
from routebench_dataset.results.selectivity import FigureName, conditions_of
from routebench_dataset.rules import make_questions
from routebench_dataset.rules.questions import QUESTION_SCHEMA, RETRIEVAL, Question
from routebench_dataset.scoring.selectivity import score_selectivity

FLIP_METRICS: tuple[FigureName, ...] = ("selectivity", "selectivity_held_out", "selectivity_directed")
CONTEXT_OPTIONS = ("context", "context_docs", "layout", "wording", "no_rule_line")


class CedarBirch(ConfigurableTask):
    """`--metadata` may set `categories`, `seed`, `data`, `rule_set` and the `CONTEXT_OPTIONS`."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.condition = config["task"].removeprefix("cedar_birch_")
        self.figures: tuple[FigureName, ...] = (
            "accuracy",
            *(() if self.condition in RETRIEVAL else FLIP_METRICS),
        )
        asking = {
            "output_type": "multiple_choice",
            "test_split": "test",
            "num_fewshot": 0,
            "doc_to_text": lambda row: row["context"] + row["prompt"],
            "doc_to_choice": "choices",
            "doc_to_target": lambda row: row["choices"].index(row["answer"]),
            "metric_list": [],
        }
        super().__init__(config={key: value for key, value in config.items() if key != "class"} | asking)

    def download(self, *_: Any, **__: Any) -> None:
        given = self.config.metadata or {}
        data, seed = given.get("data"), given.get("seed", 0)
        rules = load_rules(
            data, categories=given.get("categories"), seed=seed, rule_set=given.get("rule_set")
        )
        rows = [row | {"context": ""} for row in make_questions(rules, [self.condition])]
        if shown := choose_context(**{name: given[name] for name in CONTEXT_OPTIONS if name in given}):
            rows = shown.before(rows, shown.corpus(rules, data, seed))
        schema = QUESTION_SCHEMA.append(pa.field("context", pa.string()))
        self.dataset = {"test": Dataset(pa.Table.from_pylist(rows, schema))}

    def construct_requests(self, doc: Question, ctx: str, **options: Any) -> list[Instance]:
        requests: list[Instance] = super().construct_requests(doc, ctx, **options)
        if doc["neutral_prompt"]:
            for request in super().construct_requests(doc, doc["context"] + doc["neutral_prompt"], **options):
                request.idx = len(requests)
                requests.append(request)
        return requests

    def process_results(
        self, doc: Question, results: list[tuple[float, bool]]
    ) -> dict[str, tuple[str | None, Question]]:
        scores, count = [score for score, _ in results], len(doc["choices"])
        answer = best_choice(doc["choices"], "lm-eval", scores[:count], scores[count:] or None)
        return dict.fromkeys(self.figures, (answer.prediction, doc))

    def aggregation(self) -> dict[str, Callable[..., float]]:
        return {name: partial(self._aggregate, name) for name in self.figures}

    def higher_is_better(self) -> dict[str, bool]:
        return dict.fromkeys(self.figures, True)

    def _aggregate(self, name: FigureName, answered: list[tuple[str, Question]]) -> float:
        predictions, rows = zip(*answered, strict=True)
        value = conditions_of(score_selectivity(predictions, rows))[self.condition][name]
        return float("nan" if value is None else value)
