"""The settings of one LoRA run, and its size on disk. Importing this loads no torch."""

import math
from functools import cache
from importlib.util import find_spec
from random import Random
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.models.builtin import BUILTINS, local_folder
from routebench_dataset.rules import CONDITIONS, DEFAULT_CONDITIONS
from routebench_dataset.rules.practice import MOST_CATEGORIES
from routebench_dataset.training.runtime import MAX_FACTOR

INITIAL = "initial"
MAX_COUNT = 10**9


class AdapterShape(NamedTuple):
    per_rank: int
    """LoRA's parameters at rank 1, with those on stacked experts."""
    embedding: int


# So that the `paper` recipe can be sized without the model: 0.52 GB at rank 64, and the whole embedding.
KNOWN_SHAPES = {"Qwen/Qwen3.5-4B": AdapterShape(per_rank=2_030_000, embedding=248_320 * 2560)}


def checkpoint_name(step: int) -> str:
    """The subfolder of a run that holds the adapter of a step."""
    return f"checkpoint-{step}" if step else INITIAL


class LoraSettings(BaseModel):
    """What decides the adapter that a run trains.

    The defaults are CATT's adapter and learning rate. The schedule is our choice, since CATT gives none.

    Args:
        rank: The rank of LoRA, which is on every linear layer but the head.
        alpha: An update is scaled by alpha / rank.
        dropout: On the input of each update.
        train_embeddings: Also train the whole input embedding and output head.
        optimizer: adamw, or muon, whose steps are scaled to be as large as AdamW's.
        learning_rate: The highest rate.
        adam_epsilon: AdamW's. A larger one makes the adapter a smoother function of its documents.
        schedule: cosine, or plateau, which holds the rate and falls in a line over the last fifth.
        warmup: The share of the steps over which the rate rises.
        weight_decay: Decoupled, as in AdamW.
        max_grad_norm: A longer gradient is scaled down to this.
        batch_size: Documents a step, over all processes.
        steps: Optimizer steps. By default, 1,000.
        epochs: Passes over the documents, instead of steps.
        queue_weight: The loss weight of the queue names' tokens, against 1 for all others.
        head: whole, or corpus, which leaves the tokens that no document has out of the softmax. That is much
            quicker for a small model. The adapter is always scored on the whole vocabulary.
        anchor: The weight of a penalty for leaving the base model, on text that the base writes.
        practice: How many more categories, which are never scored, have their records put as questions.
        init_seed: Seeds the initial adapter and dropout. The run's seed changes only the shuffle.
        checkpoints: Adapters to keep at evenly spaced steps, the last step included.
        keep_optimizer: Keep the optimizer's state with each adapter.

    Raises:
        pydantic.ValidationError: A value is out of range, or does not go with another.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rank: int = Field(default=64, ge=1, le=2**16)
    alpha: int = Field(default=128, ge=1, le=MAX_COUNT)
    dropout: float = Field(default=0.05, ge=0, lt=1)
    train_embeddings: bool = False
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(default=3e-4, gt=0, le=MAX_FACTOR)
    adam_epsilon: float = Field(default=1e-8, gt=0, le=MAX_FACTOR)
    schedule: Literal["cosine", "plateau"] = "cosine"
    warmup: float = Field(default=0.1, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=MAX_FACTOR)
    max_grad_norm: float = Field(default=1.0, gt=0, le=MAX_FACTOR)
    batch_size: int = Field(default=10, ge=1, le=MAX_COUNT)
    steps: int | None = Field(default=None, ge=1, le=MAX_COUNT)
    epochs: float | None = Field(default=None, gt=0, le=MAX_COUNT)
    queue_weight: float = Field(default=1.0, gt=0, le=MAX_FACTOR)
    head: Literal["whole", "corpus"] = "whole"
    anchor: float = Field(default=0.0, ge=0, le=MAX_FACTOR)
    practice: int = Field(default=0, ge=0, le=MOST_CATEGORIES)
    init_seed: int = Field(default=0, ge=0, lt=2**32)
    checkpoints: int = Field(default=0, ge=0, le=MAX_COUNT)
    keep_optimizer: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give steps or epochs, not both")
        if self.train_embeddings and (self.optimizer, self.head, self.anchor) != ("adamw", "whole", 0):
            raise ValueError("train_embeddings needs adamw, the whole head and no anchor")
        if self.optimizer == "muon" and self.adam_epsilon != 1e-8:
            raise ValueError("adam_epsilon has no effect on muon")
        return self

    def total_steps(self, documents: int) -> int:
        if self.epochs is not None:
            return math.ceil(self.epochs * documents / self.batch_size)
        return self.steps or 1000

    def checkpoint_steps(self, documents: int) -> list[int]:
        steps = self.total_steps(documents)
        return sorted({math.ceil(k * steps / self.checkpoints) for k in range(1, self.checkpoints + 1)})

    def batches(self, documents: int, seed: int) -> list[list[int]]:
        """The documents of every step: one shuffle after another, cut into batches."""
        needed = self.total_steps(documents) * self.batch_size
        random = Random(seed)
        order: list[int] = []
        while len(order) < needed:
            order += random.sample(range(documents), documents)
        return [order[start : start + self.batch_size] for start in range(0, needed, self.batch_size)]


class ScoringSettings(BaseModel):
    """How a trained adapter is scored.

    Args:
        conditions: Those to ask. With none, only perplexity is taken.
        categories: Score only the first few. By default, all that were trained.
        perplexity_text: A file or dataset of general text. By default, one that comes with the package.
        checkpoints: Also score the initial adapter and each checkpoint, in the runs that keep any.

    Raises:
        pydantic.ValidationError: A condition is unknown, or the count is below 1.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    conditions: tuple[str, ...] = DEFAULT_CONDITIONS
    categories: int | None = Field(default=None, ge=1)
    perplexity_text: str | None = None
    checkpoints: bool = False

    @field_validator("conditions")
    @classmethod
    def _known(cls, conditions: tuple[str, ...]) -> tuple[str, ...]:
        for condition in conditions:
            check_choice("condition", condition, CONDITIONS)
        return conditions


def run_bytes(model: str, dtype: str, settings: LoraSettings) -> int | None:
    """The size of a run's adapters on disk. None if the model's config is not on this machine."""
    shape = KNOWN_SHAPES.get(model) or _local_shape(model)
    if shape is None:
        return None
    lora = shape.per_rank * settings.rank
    matrices = 2 * shape.embedding * settings.train_embeddings
    adapter = 4 * lora + (2 if dtype == "bfloat16" else 4) * matrices
    moments = 8 * (lora + matrices) * settings.keep_optimizer
    return adapter + (1 + settings.checkpoints) * (adapter + moments)


@cache
def _local_shape(model: str) -> AdapterShape | None:
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        return None
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from routebench_dataset.training.lora.layers import weights_per_rank

    if (builtin := BUILTINS.get(model)) and builtin.make:
        empty, _ = builtin.make()
    else:
        try:
            config = AutoConfig.from_pretrained(
                local_folder(model) or model, local_files_only=True, trust_remote_code=False
            )
            with torch.device("meta"):
                empty = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        except (OSError, ValueError):
            return None
    try:
        return AdapterShape(weights_per_rank(empty), empty.get_input_embeddings().weight.numel())
    except InputError:  # training will refuse it
        return None
