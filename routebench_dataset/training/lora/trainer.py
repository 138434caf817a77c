"""Training one adapter: documents in, adapters and a log of every step out."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from datasets import Dataset
from peft import LoraConfig
from safetensors.torch import save_file
from torch import Tensor
from transformers import TrainerCallback, set_seed
from transformers.pytorch_utils import Conv1D

from routebench_dataset.errors import InputError
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.adapters import share_weights
from routebench_dataset.models.hf.local import context_length
from routebench_dataset.models.identity import hub_source, origin_of
from routebench_dataset.models.record import ModelRecord, TrainingRules
from routebench_dataset.progress import say
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.training.lora.anchor import Anchor
from routebench_dataset.training.lora.layers import (
    add_lora,
    check_backward,
    fold_narrow_layers,
    padding_matters,
    refusing,
)
from routebench_dataset.training.lora.objective import (
    EncodedDocument,
    corpus_vocabulary,
    encode_documents,
    step_loss,
)
from routebench_dataset.training.lora.settings import INITIAL, LoraSettings, checkpoint_name
from routebench_dataset.training.results import LoraStep
from routebench_dataset.training.runtime import LoraRuntime
from routebench_dataset.training.trainer import (
    MuonWithAdamW,
    ResumableTrainer,
    check_memory,
    schedule_arguments,
    trainer_config,
)

DECAY_SHARE = 0.2
OPTIMIZER = "optimizer.safetensors"
HEADS = ("classifier_dropout", "summary_first_dropout")
"""A config has these for heads that a language model lacks."""

Documents = Sequence[EncodedDocument]


def train_adapter(
    base: Any,
    tokenizer: Any,
    documents: Sequence[PlainDocument],
    settings: LoraSettings,
    runtime: LoraRuntime,
    folder: Path,
    *,
    seed: int,
    queues: Sequence[str],
    rules: TrainingRules | None = None,
    masked: Collection[str] = (),
) -> list[LoraStep]:
    """Train on each document's `text`, save the adapters in `folder`, and return a record of each step.

    `base` is left as it was. The documents whose ids are `masked` keep their places, with no loss.
    """
    record = ModelRecord(rules, origin_of(base))
    saver = _AdapterSaver(folder, settings.checkpoint_steps(len(documents)), settings.keep_optimizer, record)
    trainer = lora_trainer(
        base, tokenizer, documents, settings, runtime, folder, seed=seed, queues=queues, masked=masked
    )
    trainer.add_callback(saver)
    log = trainer.run("Training")
    trainer.finish()
    steps = []
    for entry, batch in zip(log, settings.batches(len(documents), seed), strict=True):
        step: LoraStep = {
            "step": entry["step"],
            "learning_rate": entry["learning_rate"],
            "loss": entry["loss"],
            "documents": [documents[index]["id"] for index in batch],
        }
        if "accumulation" in entry:
            step["accumulation"] = entry["accumulation"]
        steps.append(step)
    return steps


def lora_trainer(
    base: Any,
    tokenizer: Any,
    documents: Sequence[PlainDocument],
    settings: LoraSettings,
    runtime: LoraRuntime,
    folder: Path,
    *,
    seed: int,
    queues: Sequence[str],
    masked: Collection[str] = (),
) -> ResumableTrainer:
    """A trainer whose `model` is a new adapter on `base`. It writes only resume checkpoints, in `folder`."""
    processes = PartialState(cpu=base.device.type == "cpu").num_processes
    if settings.batch_size % (processes * runtime.accumulation):
        raise InputError(
            f"A batch of {settings.batch_size} does not divide among {processes} processes "
            f"× {runtime.accumulation} passes."
        )
    encoded = encode_documents(
        documents, tokenizer, queue_weight=settings.queue_weight, queues=queues, context=context_length(base)
    )
    encoded = [one._replace(masked=row["id"] in masked) for one, row in zip(encoded, documents, strict=True)]
    batches = settings.batches(len(documents), seed)
    arguments = trainer_config(
        folder,
        runtime,
        bf16=base.dtype == torch.bfloat16,
        max_steps=len(batches),
        per_device_train_batch_size=settings.batch_size // processes,
        learning_rate=settings.learning_rate,
        adam_epsilon=settings.adam_epsilon,
        weight_decay=settings.weight_decay,
        max_grad_norm=settings.max_grad_norm,
        activation_checkpointing=runtime.activation_checkpointing,
        logging_steps=1,
        seed=settings.init_seed,
        **schedule_arguments(
            settings.schedule, len(batches), round(settings.warmup * len(batches)), DECAY_SHARE
        ),
    )
    dtype = str(base.dtype).removeprefix("torch.")
    with refusing(f"Cannot train LoRA on this {base.config.model_type} model in {dtype}"):
        model = _new_adapter(base, settings)
        alone = _try_out(model, encoded, base.dtype)
        return LoraTrainer(
            model.train(),
            [[encoded[index] for index in batch] for batch in batches],
            settings.batch_size // processes if alone else runtime.accumulation,
            corpus_vocabulary(encoded) if settings.head == "corpus" else None,
            (Anchor.of(base, tokenizer), settings.anchor) if settings.anchor else None,
            optimizers=(_muon(model, settings) if settings.optimizer == "muon" else None, None),
            processing_class=tokenizer,
            args=arguments,
        )


def _muon(model: Any, settings: LoraSettings) -> MuonWithAdamW:
    group = {"params": [p for p in model.parameters() if p.requires_grad], "muon": True, "like_adamw": True}
    return MuonWithAdamW([group], lr=settings.learning_rate, weight_decay=settings.weight_decay)


def _try_out(model: Any, documents: Sequence[EncodedDocument], dtype: torch.dtype) -> bool:
    """Fold what can be folded, and try a pass. Returns whether each document needs a pass to itself."""
    with torch.autocast(
        model.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False
    ):
        fold_narrow_layers(model.eval())
        if alone := padding_matters(model, documents, dtype):
            say("Padding changes this model's logits, so each document gets a pass to itself.")
        check_backward(model.train(), documents[0])
    return alone


def _new_adapter(base: Any, settings: LoraSettings) -> Any:
    if base.config.is_encoder_decoder or base.dtype == torch.float16:
        raise InputError("Training needs a causal model in float32 or bfloat16.")
    layers = [module for module in base.modules() if isinstance(module, torch.nn.Linear | Conv1D)]
    per_rank = sum(sum(layer.weight.shape) for layer in layers if layer is not base.get_output_embeddings())
    check_memory(settings.rank * per_rank, base.device, "Lower the rank.")
    names = {module: name.rpartition(".")[2] for name, module in base.named_modules()}
    embedding, head = base.get_input_embeddings(), base.get_output_embeddings()
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules="all-linear",
        modules_to_save=[names[embedding], names[head]] if settings.train_embeddings else None,
        ensure_weight_tying=settings.train_embeddings and embedding.weight is head.weight,
    )
    set_seed(settings.init_seed)
    model = add_lora(share_weights(base), config)
    if source := hub_source(base):  # so that the adapter never lands on other weights of the same name
        saved = model.peft_config["default"]
        saved.base_model_name_or_path, saved.revision = str(replace(source, revision=None)), source.revision
    for parameter in model.parameters():
        if parameter.requires_grad:  # in bfloat16, small updates would round to nothing
            parameter.data = parameter.data.float()
    if settings.train_embeddings:  # the layers get the precision that they will get from the saved embedding
        model.get_input_embeddings().register_forward_hook(lambda _, __, states: states.to(base.dtype))
    # Left to decide, PEFT looks the base up on the Hub at every save, to see if its vocabulary has grown.
    model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)
    # PEFT's empty card can hold a local path, and takes longer to write than a small adapter.
    model.create_or_update_model_card = lambda _: None
    return model


class LoraTrainer(ResumableTrainer):
    """The run goes once through `steps`. An example is a document's place in them.

    An entry of the log has `accumulation` if lack of memory made its step take more passes than were asked.
    """

    def __init__(
        self,
        model: Any,
        steps: Sequence[Documents],
        accumulation: int,
        vocabulary: Tensor | None = None,
        anchor: tuple[Anchor, float] | None = None,
        **arguments: Any,
    ) -> None:
        self.vocabulary, self.anchor = vocabulary, anchor
        self.steps, self.draws_at_random = steps, _has_dropout(model)
        self.asked_passes = self.passes = accumulation
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        super().__init__(
            model=model,
            train_dataset=Dataset.from_dict({"place": range(len(steps) * len(steps[0]))}),
            data_collator=lambda examples: {"places": [example["place"] for example in examples]},
            **arguments,
        )

    def training_step(self, model: Any, inputs: dict[str, list[int]], *_: Any) -> Tensor:
        size, device = len(self.steps[0]), self.args.device
        step = self.steps[inputs["places"][0] // size]
        documents = [step[place % size] for place in inputs["places"]]
        generator = torch if device.type == "cpu" else torch.get_device_module(device)
        random_state = generator.get_rng_state()
        while True:
            try:
                return self._backward_in_passes(model, documents, step)
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)):
                    raise
            # Outside the handler, whose traceback holds the failed pass's activations. That pass may have
            # added a part of its gradient to the earlier ones', so the whole step starts again.
            model.zero_grad()
            generator.set_rng_state(random_state)
            clear_device_cache(garbage_collection=True)
            self._split_further(len(documents))

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        if self.passes != self.asked_passes:
            logs["accumulation"] = self.passes
        super().log(logs, start_time)

    def _backward_in_passes(self, model: Any, documents: Documents, step: Documents) -> Tensor:
        size, losses = len(documents) // self.passes, []
        if self.anchor:  # its gradient joins the step's, and the log keeps to the documents' loss
            anchor, weight = self.anchor
            with self.accelerator.no_sync(model):
                if (penalty := anchor.penalty(model, self.state.global_step)) is not None:
                    self.accelerator.backward(weight * penalty)
        for start in range(0, len(documents), size):
            part = documents[start : start + size]
            if not self.draws_at_random:  # otherwise, skipping a document would change the others' dropout
                part = [document for document in part if not document.masked] or part[:1]
            with nullcontext() if start + size == len(documents) else self.accelerator.no_sync(model):
                # Processes average their gradients, and each holds a part of one sum.
                loss = step_loss(model, part, step, self.vocabulary) * int(self.accelerator.num_processes)
                self.accelerator.backward(loss)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _split_further(self, documents: int) -> None:
        problem = f"Step {self.state.global_step + 1} ran out of memory"
        if self.passes == documents:
            saving = self.args.activation_checkpointing
            mend = "Use a larger device" if saving else "Set activation_checkpointing"
            raise InputError(f"{problem}, even with one document a pass. {mend}.")
        if self.accelerator.num_processes > 1:  # the others may be waiting for this one's gradient
            raise InputError(f"{problem}. Raise accumulation, and the same command resumes.")
        self.passes = next(count for count in range(self.passes + 1, documents + 1) if documents % count == 0)
        say(f"{problem}. From here on, each step is split into {self.passes} passes.")

    def _clip_grad_norm(self, model: Any) -> Tensor:
        """The stock form walks through every module, which a small model's step would notice."""
        norm: Tensor = self.accelerator.clip_grad_norm_(self.trained, self.args.max_grad_norm)
        return norm


def _has_dropout(model: Any) -> bool:
    """As a module, or as a function call, where only the config shows it."""
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    config = model.config.get_text_config().to_dict()
    rates += [value for name, value in config.items() if re.search("drop|jitter", name) and name not in HEADS]
    return any(rates)


class _AdapterSaver(TrainerCallback):
    """Saves the initial adapter, the checkpoints and the final adapter."""

    def __init__(self, folder: Path, steps: list[int], keep_optimizer: bool, record: ModelRecord) -> None:
        self.folder, self.steps, self.keep_optimizer, self.record = folder, steps, keep_optimizer, record

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step == 0:
            self._save(INITIAL, model, None)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, optimizer: Any, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step in self.steps:
            self._save(checkpoint_name(state.global_step), model, optimizer)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any, optimizer: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self._save(FINAL_MODEL, model, optimizer)

    def _save(self, name: str, model: Any, optimizer: Any) -> None:
        folder = self.folder / name
        # Loading casts whole matrices to the base's precision, so more would only double the archive.
        precision = next(p.dtype for p in model.parameters() if not p.requires_grad)
        weights = {
            key: value.to(precision) if value.is_floating_point() and "lora_" not in key else value
            for key, value in model.state_dict().items()
        }
        model.save_pretrained(folder, state_dict=weights)
        self.record.save(folder)
        if self.keep_optimizer and optimizer is not None:
            moments = {
                f"{key}.{moment}": value
                for key, parameter in model.named_parameters()
                for moment, value in optimizer.state.get(parameter, {}).items()
            }
            save_file(moments, folder / OPTIMIZER)
