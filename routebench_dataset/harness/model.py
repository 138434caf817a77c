"""What a task can know of lm-eval's model, from the arguments that name it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from routebench_dataset.files import read_config
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.checkpoint import CONFIG, Location, resolve_checkpoint
from routebench_dataset.models.hf.adapters import check_base, record_of
from routebench_dataset.models.hf.pretrained import load_tokenizer
from routebench_dataset.models.record import ModelRecord, pretrained_record, read_record
from routebench_dataset.rules import Question

UNNAMED = "The task cannot see lm-eval's model. Give the task manager the model's arguments as metadata too."


@dataclass(frozen=True)
class HarnessModel:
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
