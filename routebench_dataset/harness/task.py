"""lm-eval asks the model; the questions and the metrics are ours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from routebench_dataset.errors import InputError, allowed_risks
from routebench_dataset.evaluation.rules import RulesRequest
from routebench_dataset.harness.model import HarnessModel
from routebench_dataset.models.scored import best_choice
from routebench_dataset.results.selectivity import MetricName, conditions_of
from routebench_dataset.rules.load import choose_context
from routebench_dataset.rules.questions import QUESTION_SCHEMA, RETRIEVAL, TEMPLATED, Question
from routebench_dataset.scoring.selectivity import score_selectivity

FLIP_METRICS: tuple[MetricName, ...] = ("selectivity", "selectivity_held_out", "selectivity_directed")
RULE_OPTIONS = (
    "categories",
    "all_nouns",
    "question_template",
    "data",
    "categories_file",
    "rule_set",
    "seed",
    "queues",
)
CONTEXT_OPTIONS = ("context", "context_docs", "layout", "wording", "no_rule_line")


class CedarBirch(ConfigurableTask):
    """`--metadata` may set `allow`, the `RULE_OPTIONS` and the `CONTEXT_OPTIONS` of `evaluate_rules`.

    lm-eval adds the model's arguments to the metadata, which is all that a task sees of the model.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self.condition = config["task"].removeprefix("cedar_birch_")
        self.figures: tuple[MetricName, ...] = (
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
        given = self.config.metadata = dict(self.config.metadata or {})
        if given.get("untrained"):
            raise InputError("lm-eval cannot report a control apart. Use `eval rules --untrained`.")
        options = {name: given[name] for name in RULE_OPTIONS if name in given}
        if self.condition not in TEMPLATED:  # the tasks of one run share their metadata
            options.pop("question_template", None)
        request = RulesRequest(
            conditions=[self.condition],
            context=choose_context(**{name: given[name] for name in CONTEXT_OPTIONS if name in given}),
            allow=allowed_risks(given.get("allow")),
            **options,
        )
        model = HarnessModel.named_by(given, request.allow)
        rules, questions, _control, _context = request.questions(model.record, model.tokenizer, model.marks)
        model.check_fit(questions)
        # lm-eval saves the metadata with its results.
        given |= model.marks | {"asked": {"categories": len(rules), "rules": rules.fingerprint()[:16]}}
        rows = [{"context": ""} | row for row in questions]
        schema = QUESTION_SCHEMA.append(pa.field("context", pa.string()))
        self.dataset = {"test": Dataset(pa.Table.from_pylist(rows, schema))}

    def build_all_requests(self, **options: Any) -> None:
        if options.get("apply_chat_template") or options.get("system_instruction"):
            raise InputError(
                "lm-eval's chat template and system instruction would reach only some of the prompts. "
                "Leave them out, or use `eval rules --chat`."
            )
        # Its cache of requests goes by the task's name, and so would hold another model's questions.
        super().build_all_requests(**options | {"cache_requests": False})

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

    def _aggregate(self, name: MetricName, answered: list[tuple[str, Question]]) -> float:
        predictions, rows = zip(*answered, strict=True)
        value = conditions_of(score_selectivity(predictions, rows))[self.condition][name]
        return float("nan" if value is None else value)
