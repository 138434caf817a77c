"""Training from scratch with TRL's `SFTTrainer`: fresh episodes, and no label but the next token."""

import math
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from datasets import Dataset
from torch import Tensor, nn
from transformers import TrainerCallback
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

from routebench_dataset.episodes import settings_for
from routebench_dataset.episodes.prompts import SEEN
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.dense.architecture import LIMIT, VALUES, make_tokenizer
from routebench_dataset.models.dense.encoding import NO_LABEL, PADDING, Batch
from routebench_dataset.models.dense.lean import Kept, final_states
from routebench_dataset.models.dense.network import Network
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.hf.pretrained import choose_dtype
from routebench_dataset.training.dense.settings import DenseSettings, Mixture
from routebench_dataset.training.runtime import DenseRuntime
from routebench_dataset.training.trainer import (
    MuonWithAdamW,
    ResumableTrainer,
    process_device,
    schedule_arguments,
    trainer_config,
)

BETAS = (0.9, 0.95)
MAX_GRAD_NORM = 1.0
DECAY_SHARE = 0.7
MOST_BEYOND_RANGE = 0.002
NARROW = 128
"""Up to this width, a CPU spends much of a stock layer's time outside its matrix products."""

Validate = Callable[[DenseRegressor], dict[str, Any]]


def new_model(settings: DenseSettings, seed: int) -> DenseRegressor:
    architecture = settings.architecture
    network = Network.untrained(architecture, seed, every_token=settings.loss == "all")
    tokenizer = make_tokenizer(architecture.dimensions, architecture.context)  # the trainer wants one anyway
    return DenseRegressor(network, tokenizer, name=settings.size, default_config=settings.configs[0])


def make_optimizer(network: Network, settings: DenseSettings) -> torch.optim.Optimizer:
    """Weight decay, and Muon if it is chosen, are for the blocks' matrices, apart from the narrow ones."""
    matrices: list[Tensor] = []
    rest: list[Tensor] = []
    for name, parameter in network.named_parameters():
        inner = name.startswith("backbone.") and parameter.ndim > 1
        inner &= not name.endswith(".gate.weight") and ".least_squares." not in name
        (matrices if inner else rest).append(parameter)
    blocks: dict[str, Any] = {"params": matrices, "weight_decay": settings.weight_decay}
    if settings.optimizer == "muon":
        blocks |= {"muon": True, "lr": settings.muon_learning_rate}
    groups = [{"params": rest, "weight_decay": 0.0}, blocks]
    return MuonWithAdamW(groups, lr=settings.learning_rate, betas=BETAS, fused=True)


class Objective(nn.Module):
    """The network with its loss, as the model that the trainer steps."""

    def __init__(self, network: Network, balance_weight: float) -> None:
        super().__init__()
        self.network, self.balance_weight, self.config = network, balance_weight, network.backbone.config
        self.lean = network.architecture.width <= NARROW and not network.architecture.experts

    def forward(self, batch: Batch, labels: Tensor, share: float, kept: Kept | None = None) -> Tensor:
        """The mean loss, weighted by this pass's `share` of its step."""
        architecture, labelled = self.network.architecture, labels != NO_LABEL
        if kept or (self.lean and labels.is_cpu):
            return share * self._loss(final_states(self.network, batch, labelled, kept), labels[labelled])
        output = self.network(batch)
        loss = self._loss(output.last_hidden_state[labelled], labels[labelled])
        if experts := architecture.experts:
            # A layer at a time, as in Switch. Pooled, two layers could each use one expert at no cost.
            top_k, real = architecture.top_k, batch.segments != PADDING
            terms = [
                load_balancing_loss_func((logits,), experts, top_k, real) for logits in output.router_logits
            ]
            loss = loss + self.balance_weight * sum(terms) / len(terms)
        return share * loss

    def _loss(self, states: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.network.logits(states), labels)

    def add_model_tags(self, tags: list[str]) -> None:
        """`SFTTrainer` calls this."""


def thin(batch: Batch, share: float, rng: np.random.Generator) -> Kept:
    """Choose the tokens that go beyond the first layer in training: as many in each episode.

    Once the first layer has gathered a row at its y, the row's other tokens have little to add, and they are
    most of the work. So only every y, every query's end and about `share` of the rest go on. Attention
    counts a drawn token as all those that it stands for, so the model learns to read a whole prompt.
    """
    always = (batch.inputs < len(VALUES)).scatter(1, batch.queries, True)
    others = ~always & (batch.segments != PADDING)
    counts = others.sum(1, keepdim=True)
    drawn = int((share * counts.float().mean()).round().clamp(1, int(counts.min())))
    priority = torch.from_numpy(rng.random(always.shape)) + others + 2 * always
    places = priority.topk(int(always[0].sum()) + drawn).indices.sort().values
    return Kept(places, others.gather(1, places) * (counts / drawn).log())


class EpisodeFeed:
    """Cuts each step's episodes into `parts`, one for each pass of each process."""

    def __init__(self, model: DenseRegressor, settings: DenseSettings, seed: int, parts: int) -> None:
        self.encoder, self.settings, self.parts = model.encoder, settings, parts
        self.mixture = Mixture(settings, seed)
        self._latest: tuple[int, Batch, Tensor, Kept | None] | None = None

    def check(self) -> None:
        """Refuse now what would otherwise stop the run later, or spoil it."""
        architecture, settings = self.encoder.architecture, self.settings
        tested = [settings_for(config, settings.generator).shots for config in settings.configs]
        cases = [*product(settings.templates, self.mixture.shots), *product(SEEN, tested)]
        needed = max(self.encoder.length(template, shots) for template, shots in cases)
        if needed > architecture.context:
            raise ContextError(
                f"The longest episode to train or test on takes {needed:,} positions, and the context is "
                f"{architecture.context:,}. Nothing is truncated: set context to {needed:,} or more."
            )
        episodes = self.mixture.episodes(0)
        numbers = np.hstack([episodes.support_y, episodes.targets])
        if np.sum(np.abs(numbers) >= LIMIT) > max(2, MOST_BEYOND_RANGE * numbers.size):
            raise InputError(f"Many values of y lie beyond the model's range, ±{LIMIT}. Turn normalise on.")

    def __call__(self, examples: list[dict[str, int]]) -> dict[str, Any]:
        step, part = divmod(examples[0]["part"], self.parts)
        if self._latest is None or self._latest[0] != step:
            self._latest = step, *self._encode(step)
        _, batch, labels, kept = self._latest
        rows = slice(part, None, self.parts)
        counts = (labels != NO_LABEL).sum(dim=1)
        return {
            "batch": batch.part(rows),
            "labels": labels[rows],
            "share": float(counts[rows].sum() / counts.sum()),
            "kept": kept and kept.part(rows),
        }

    def _encode(self, step: int) -> tuple[Batch, Tensor, Kept | None]:
        batch, labels = self.encoder.labelled(self.mixture.episodes(step), self.settings.loss == "all")
        if self.settings.token_share == 1:
            return batch, labels, None
        kept = thin(batch, self.settings.token_share, np.random.default_rng([self.mixture.seed, step]))
        labels = torch.full_like(labels, NO_LABEL).scatter(1, kept.places, labels.gather(1, kept.places))
        return batch, labels, kept


class DenseTrainer(ResumableTrainer):
    """Trains `model` in place. Each entry of the log has what `validate` says of the model at that step."""

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: DenseRegressor,
        settings: DenseSettings,
        runtime: DenseRuntime,
        folder: Path,
        *,
        seed: int,
        validate: Validate,
    ) -> None:
        self.regressor, self.validate, self.ends = model, validate, _FirstAndLastStep()
        place = torch.device(process_device(runtime.device))
        processes = PartialState(cpu=place.type == "cpu").num_processes
        if settings.batch_size < processes:
            raise InputError(f"A batch of {settings.batch_size} is too small for {processes} processes.")
        passes = math.ceil(settings.batch_size / processes / runtime.micro_batch)
        passes = min(passes, settings.batch_size // processes)  # none may be empty
        feed = EpisodeFeed(model, settings, seed, processes * passes)
        feed.check()
        arguments = trainer_config(
            folder,
            runtime,
            bf16=choose_dtype(settings.dtype, place) == torch.bfloat16,
            max_steps=settings.steps,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=passes,
            dataloader_num_workers=runtime.loader_workers,
            max_grad_norm=MAX_GRAD_NORM,
            activation_checkpointing=False,
            logging_steps=settings.log_every,
            seed=seed,
            **schedule_arguments(settings.schedule, settings.steps, settings.warmup, DECAY_SHARE),
        )
        # Otherwise the trainer sets it, with a warning.
        model.backbone.config.pad_token_id = model.tokenizer.pad_token_id
        super().__init__(
            model=Objective(model.network.to(arguments.device), settings.balance_weight),
            args=arguments,
            processing_class=model.tokenizer,
            train_dataset=Dataset.from_dict({"part": np.arange(settings.steps * feed.parts)}),
            data_collator=feed,
            optimizers=(make_optimizer(model.network, settings), None),
            callbacks=[self.ends],
        )

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        # Processes average their gradients, and each holds a part of one sum.
        return model(**inputs) * self.accelerator.num_processes

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        if math.isfinite(logs.get("loss", math.nan)) and self.is_world_process_zero():
            logs |= self.validate(self.regressor)
        super().log(logs, start_time)

    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.to(self.args.device) if hasattr(value, "to") else value
            for name, value in inputs.items()
        }


class _FirstAndLastStep(TrainerCallback):
    """Notes the step that training starts from, and has the last step logged."""

    first_step = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.first_step = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step == state.max_steps
