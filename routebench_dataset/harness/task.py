"""The lm-eval task: lm-eval asks the model, and the questions and the metrics are ours."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa
from datasets import Dataset
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from routebench_dataset.errors import InputError, allowed_risks
from routebench_dataset.evaluation.rules import RulesRequest
from routebench_dataset.files import read_config
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.checkpoint import CONFIG, Location, resolve_checkpoint
from routebench_dataset.models.hf.adapters import check_base, record_of
from routebench_dataset.models.hf.pretrained import load_tokenizer
from routebench_dataset.models.record import ModelRecord, pretrained_record, read_record
from routebench_dataset.models.scored import best_choice
from routebench_dataset.results.selectivity import MetricName, conditions_of
from routebench_dataset.rules.context import choose_context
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
UNNAMED = "The task cannot see lm-eval's model. Give the task manager the model's arguments as metadata too."


class CedarBirch(ConfigurableTask):
    """`--metadata` may set `allow`, the `RULE_OPTIONS` and the `CONTEXT_OPTIONS` of `evaluate_rules`.

    lm-eval adds the model's arguments to the metadata, which is all that a task sees of the model.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self.condition = config["task"].removeprefix("cedar_birch_")
        flips = () if self.condition in RETRIEVAL else FLIP_METRICS
        self.metric_names: tuple[MetricName, ...] = ("accuracy", *flips)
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
        model = _NamedModel.named_by(given, request.allow)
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
        return dict.fromkeys(self.metric_names, (answer.prediction, doc))

    def aggregation(self) -> dict[str, Callable[..., float]]:
        return {name: partial(self._aggregate, name) for name in self.metric_names}

    def higher_is_better(self) -> dict[str, bool]:
        return dict.fromkeys(self.metric_names, True)

    def _aggregate(self, name: MetricName, answered: list[tuple[str, Question]]) -> float:
        predictions, rows = zip(*answered, strict=True)
        value = conditions_of(score_selectivity(predictions, rows))[self.condition][name]
        return float("nan" if value is None else value)


@dataclass(frozen=True)
class _NamedModel:
    """What a task can know of lm-eval's model, from the arguments that name it."""

    record: ModelRecord
    tokenizer: Any = None
    max_length: int | None = None
    marks: ModelDescription = field(default_factory=dict)

    @classmethod
    def named_by(cls, arguments: Mapping[str, Any], allow: Collection[str]) -> Self:
        """`pretrained` is a name or a loaded model. Behind an API there is only a `model`, with no record."""
        if (model := arguments.get("pretrained")) is None or arguments.get("gguf_file"):
            named = {"pretrained", "model", "base_url"} & arguments.keys()
            return cls(ModelRecord(doubt=None if named else UNNAMED))
        revision = arguments.get("revision")
        if hasattr(model, "config"):
            record, config = record_of(model), model.config.to_dict()
            source = model.name_or_path
        else:
            place = Location.parse(model) / arguments.get("subfolder", "")
            source = str(place if place.is_local else replace(place, revision=revision))
            model = resolve_checkpoint(source)
            if model.kind == "adapter":  # transformers loads the base that it names
                record = read_record(model.location)
                model = resolve_checkpoint(source := record.base.name if record.base else "")
                config = read_config(model.location.require(CONFIG))
            else:
                config = read_config(model.location.require(CONFIG))
                record = pretrained_record(config, model.location)
        if adapter := arguments.get("peft") or arguments.get("lora_local_path"):
            place = Location.parse(adapter)  # lm-eval gives its one revision to the adapter too
            record = read_record(place if place.is_local else replace(place, revision=revision).pinned())
        allowed = check_base(record, model, "The adapter", allow) if record.adapter else []

        tokenizer = arguments.get("tokenizer") or source or None
        if isinstance(tokenizer, str):
            tokenizer = load_tokenizer(
                resolve_checkpoint(tokenizer), bool(arguments.get("trust_remote_code"))
            )
        settings = {**config.get("text_config", config), **arguments}
        lengths = ("max_length", "max_model_len", "max_position_embeddings", "n_positions")
        limit = next((int(settings[name]) for name in lengths if settings.get(name)), None)
        return cls(record, tokenizer, limit, {"allowed": allowed} if allowed else {})

    def check_fit(self, questions: Sequence[Question]) -> None:
        """lm-eval would cut the start off a long prompt."""
        if self.tokenizer is None or self.max_length is None:
            return
        texts = [f"{q.get('context', '')}{q['prompt']} {max(q['choices'], key=len)}" for q in questions]
        tokens = max(len(self.tokenizer(text, verbose=False)["input_ids"]) for text in texts) - 1
        if tokens > self.max_length:
            raise ContextError(
                f"A prompt and its answer take {tokens} tokens, and the model reads {self.max_length}."
            )
