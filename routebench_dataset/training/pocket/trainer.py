"""Pre-training the pocket model: a stock Llama inside a scaffold that is thrown away afterwards.

LoRA can cheaply learn to add a vector of its choice wherever a family's nouns occur. So pre-training adds
such a vector itself, a noisy code of the passage's rule, and the model learns to apply and to state whatever
rule it finds there. The code is new for every passage, so no rule stays in the weights. Fine-tuning then has
only to write each family's code, and a rule that is written once serves every kind of question.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, rms_norm
from transformers import LlamaConfig, LlamaForCausalLM, set_seed

from routebench_dataset.files import json_lines, write_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.forward import padded
from routebench_dataset.rules.category import PROPERTIES
from routebench_dataset.training.pocket.run import PocketSettings
from routebench_dataset.training.pocket.text import MIXTURE, RECITALS, Writer
from routebench_dataset.training.pocket.vocabulary import (
    ANSWER_CUE,
    CONTEXT,
    STATEMENT_CUE,
    Lexicon,
    make_tokenizer,
    token_id,
)
from routebench_dataset.training.runtime import Runtime
from routebench_dataset.training.trainer import (
    MuonWithAdamW,
    ResumableTrainer,
    schedule_arguments,
    trainer_config,
)

SHAPE = {"num_hidden_layers": 3, "hidden_size": 96, "intermediate_size": 256, "num_attention_heads": 3}
PADDING = -1
EMBEDDING_SPREAD = 0.15
RESIDUAL_SHARE = 0.3
"""The scale of the part of a noun's or a phrase's embedding that it shares with no other token."""
CODE_LENGTH = 1.5
STRENGTHS = (0.2, 2.0)
"""An adapter's code grows from nothing, and may overshoot, so the model meets it at many strengths."""
NOISE, NOISE_FLOOR, LEAK = 0.35, 0.06, 0.1
OTHER_TOKENS_SHARE = 0.25
"""The head is the costliest matrix, so most ordinary tokens go unscored."""
ANSWER_WEIGHT, RULE_WORD_WEIGHT, AUXILIARY_WEIGHT, FAMILY_WEIGHT = 6.0, 3.0, 8.0, 3.0
AUXILIARY_HEAD_SCALE = 0.3
LOSS_SCALE = 500

LOG = "steps.jsonl"
WARMUP, DECAY_SHARE = 30, 0.6
RESUME_EVERY = LOG_EVERY = 100
# The first steps are easy ones: short cases, and a loud and clean memory. Each pair is the steps of a ramp.
DETAIL_RAMP, GAIN_RAMP, NOISE_RAMP = (100, 300), (0, 400), (0, 270)
FIRST_LOG_STEP = 240
GAIN = 2.0


def pretrain(settings: PocketSettings, seed: int, folder: Path) -> None:
    """Train on the CPU, or resume, and save the model in `folder`. Its log is written last."""
    tokenizer = make_tokenizer()
    lexicon = Lexicon.of(tokenizer)
    set_seed(seed)
    scaffold = Scaffold(lexicon)
    trainer = _PocketTrainer(
        model=scaffold,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"step": range(settings.steps)}),
        data_collator=lambda examples: step_inputs(lexicon, seed, examples[0]["step"]),
        optimizers=(_optimizer(scaffold), None),
        args=trainer_config(
            folder,
            Runtime(device="cpu", resume_every=RESUME_EVERY),
            max_steps=settings.steps,
            per_device_train_batch_size=1,
            activation_checkpointing=False,
            logging_steps=min(LOG_EVERY, settings.steps),
            seed=seed,
            **schedule_arguments("plateau", settings.steps, WARMUP, DECAY_SHARE),
        ),
    )
    log = trainer.run("Pre-training")
    scaffold.stock_model().save_pretrained(folder / FINAL_MODEL)
    tokenizer.save_pretrained(folder / FINAL_MODEL)
    write_text(folder / LOG, json_lines({"step": entry["step"], "loss": entry["loss"]} for entry in log))
    trainer.finish()


class _PocketTrainer(ResumableTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        return model(**inputs)


def step_inputs(lexicon: Lexicon, seed: int, step: int) -> dict[str, Any]:
    """The scaffold's arguments for a step. They depend on no earlier step, so a run resumes exactly."""
    writer = Writer(Random(f"pocket {seed} {step}"), detail=_ramp(step, *DETAIL_RAMP))
    batches = []
    for write, count in MIXTURE.items():
        if write is Writer.log and step < FIRST_LOG_STEP:
            continue
        passages = [write(writer) for _ in range(count)]
        rows = lexicon.tokenizer([passage.text for passage in passages])["input_ids"]
        batches.append(
            Batch(
                tokens=padded([[*row, lexicon.tokenizer.eos_token_id] for row in rows], PADDING),
                rules=torch.stack([lexicon.rule_code(passage.rule) for passage in passages]),
                remembered=torch.stack([lexicon.rule_code(passage.remembered) for passage in passages]),
                recites=write in RECITALS,
            )
        )
    return {
        "batches": batches,
        "gain": GAIN * (2 - _ramp(step, *GAIN_RAMP)),
        "noise": _ramp(step, *NOISE_RAMP),
    }


def _ramp(step: int, start: int, end: int) -> float:
    return min(1, max(0, (step - start) / (end - start)))


def _optimizer(scaffold: "Scaffold") -> torch.optim.Optimizer:
    matrices = {name: one for name, one in scaffold.body.named_parameters("body") if one.ndim == 2}
    rest = [one for name, one in scaffold.named_parameters() if name not in matrices]
    groups: list[dict[str, Any]] = [
        {"params": rest, "lr": 0.006, "weight_decay": 0.01},
        {"params": list(matrices.values()), "muon": True, "lr": 0.01, "weight_decay": 0.05},
    ]
    return MuonWithAdamW(groups, betas=(0.9, 0.98), fused=True)


@dataclass(frozen=True)
class Batch:
    """Passages of one kind, and so of much the same length."""

    tokens: Tensor
    rules: Tensor
    """The code of the rule that each passage follows."""
    remembered: Tensor
    """The code of the rule that the model is made to remember."""
    recites: bool
    """Whether the passages are statements of the remembered rule, and nothing else."""


class Scaffold(nn.Module):
    """The Llama, with factored embeddings, the injected rule code ("memory") and auxiliary heads."""

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        tokenizer, width = lexicon.tokenizer, SHAPE["hidden_size"]
        self.config = LlamaConfig(
            **SHAPE,
            vocab_size=len(tokenizer),
            max_position_embeddings=CONTEXT,
            tie_word_embeddings=True,
            initializer_range=0.05,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
        self.lexicon = lexicon
        self.answer_cue, self.statement_cue = (
            token_id(tokenizer, cue) for cue in (ANSWER_CUE, STATEMENT_CUE)
        )
        self.is_noun, self.is_phrase = lexicon.family.any(1), lexicon.code.any(1)
        self.body = LlamaForCausalLM(self.config).model
        self.body.embed_tokens = None
        phrase_axes, self.memory_axes = nn.init.orthogonal_(torch.empty(2 * PROPERTIES, width)).chunk(2)
        self.embeddings = FactoredEmbeddings(lexicon, phrase_axes)
        # Auxiliary tasks. Without them the loss stays at chance: an answer is the product of two signs.
        self.rule_head, self.case_head, self.statement_head = (nn.Linear(width, PROPERTIES) for _ in range(3))
        self.family_head = nn.Linear(SHAPE["intermediate_size"], lexicon.family.shape[1], bias=False)

    def forward(self, batches: list[Batch], gain: float, noise: float) -> Tensor:
        """The loss of a step. `gain` scales the memory, and `noise` its blur."""
        table = self.embeddings()
        return torch.stack([self._loss(batch, table, gain, noise) for batch in batches]).sum() / LOSS_SCALE

    def stock_model(self) -> Any:
        """The plain Llama, with the embeddings folded into one table."""
        self.config.use_cache = True  # the trainer turns it off
        model = LlamaForCausalLM(self.config)
        model.model.load_state_dict(self.body.state_dict() | {"embed_tokens.weight": self.embeddings()})
        return model.eval()

    def add_model_tags(self, tags: list[str]) -> None:
        """`SFTTrainer` calls this."""

    def _loss(self, batch: Batch, table: Tensor, gain: float, noise: float) -> Tensor:
        real = batch.tokens[:, 1:] != PADDING
        read, following = batch.tokens[:, :-1].clamp(min=0), batch.tokens[:, 1:].clamp(min=0)
        memory = gain * self._memory(read, batch.remembered, noise) @ self.memory_axes
        neurons: list[Tensor] = []
        first = self.body.layers[0].mlp.down_proj
        with (
            first.register_forward_pre_hook(lambda _, inputs: neurons.append(inputs[0])),
            first.register_forward_hook(lambda _, inputs, output: output + memory),
        ):
            output = self.body(
                inputs_embeds=embedding(read, table), use_cache=False, output_hidden_states=True
            )

        answers = read == self.answer_cue
        in_statement = batch.recites & real
        rule_phrases = in_statement & self.is_phrase[following]
        rule_words = rule_phrases | in_statement & torch.isin(following, self.lexicon.queues)
        scored = real & (answers | rule_words | (torch.rand(real.shape) < OTHER_TOKENS_SHARE))
        weights = torch.where(answers, ANSWER_WEIGHT, torch.where(rule_words, RULE_WORD_WEIGHT, 1.0))
        losses = cross_entropy(
            output.last_hidden_state[scored] @ table.T, following[scored], reduction="none"
        )

        _, early, middle, _ = output.hidden_states
        rules = batch.rules[:, None].expand(-1, read.shape[1], -1)
        stated = torch.isin(read, self.lexicon.queues) & (read.roll(1, 1) == self.statement_cue)
        auxiliary = (
            _auxiliary_loss(self.rule_head, middle, rules, answers)
            + _auxiliary_loss(self.rule_head, middle, rules, rule_phrases) / 2
            + _auxiliary_loss(self.case_head, middle, self._cases(read), answers) / 2
            + _auxiliary_loss(self.statement_head, early, rules, stated)
        )
        # A family that the first layer's neurons spell out is one that an adapter can tell from all others.
        family = (self.family_head(neurons[0][real]) - self.lexicon.family[read[real]]).square().sum()
        loss: Tensor = (
            (losses * weights[scored]).sum() + AUXILIARY_WEIGHT * auxiliary + FAMILY_WEIGHT * family
        )
        return loss

    def _memory(self, read: Tensor, codes: Tensor, noise: float) -> Tensor:
        """At each noun the rule's code, as roughly as an adapter would write it. Elsewhere, a leak."""
        count = len(codes)
        has_rule = codes.any(1, keepdim=True)
        strength = torch.empty(count, 1).uniform_(*map(math.log, STRENGTHS)).exp() * has_rule
        blur = noise * NOISE * torch.rand(count, 1) * torch.randn_like(codes)
        at_nouns = strength * (codes + blur) + NOISE_FLOOR * torch.randn_like(codes)
        return torch.where(
            self.is_noun[read, None], at_nouns[:, None], LEAK * torch.randn_like(codes)[:, None]
        )

    def _cases(self, read: Tensor) -> Tensor:
        """At each place, the sum of the codes of the phrases since the last noun."""
        sums = self.lexicon.code[read].cumsum(1)
        last_noun = (self.is_noun[read] * torch.arange(read.shape[1])).cummax(1).values
        return sums - sums.take_along_dim(last_noun[..., None], 1)


class FactoredEmbeddings(nn.Module):
    """Embeddings as sums of shared parts, so that what is learned of one noun holds for its family."""

    def __init__(self, lexicon: Lexicon, phrase_axes: Tensor) -> None:
        super().__init__()
        noun, sign = lexicon.family.sum(1, keepdim=True), lexicon.code.sum(1, keepdim=True)
        parts = [(lexicon.family + lexicon.owners / 2, 1.0), (lexicon.property, 0.3), (sign, 0.2)]
        parts += [(noun, 0.7), (sign.abs(), 0.7)]
        self.traits = torch.cat([trait for trait, _ in parts], 1)
        self.fixed = CODE_LENGTH * lexicon.code @ phrase_axes
        has_traits, width = self.traits.any(1, keepdim=True), phrase_axes.shape[1]
        self.residual_share = torch.where(has_traits, RESIDUAL_SHARE, 1.0)
        shared = torch.cat([size * torch.randn(trait.shape[1], width) for trait, size in parts])
        self.shared = nn.Parameter(EMBEDDING_SPREAD * shared)
        # Resume checkpoints store this parameter by its name.
        self.own = nn.Parameter(EMBEDDING_SPREAD * self.residual_share * torch.randn(len(self.traits), width))

    def forward(self) -> Tensor:
        return self.residual_share * self.own + self.traits @ self.shared + self.fixed


def _auxiliary_loss(head: nn.Module, states: Tensor, targets: Tensor, places: Tensor) -> Tensor:
    """An auxiliary head's squared error at the positions that `places` marks."""
    guesses: Tensor = AUXILIARY_HEAD_SCALE * head(rms_norm(states[places], states.shape[-1:]))
    return (guesses - targets[places]).square().sum()
