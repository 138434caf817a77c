"""Pre-training with TRL's `SFTTrainer`, on text that is written afresh for every step."""

from pathlib import Path
from random import Random
from typing import Any

import torch
from datasets import Dataset
from transformers import set_seed

from routebench_dataset.files import json_lines, write_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.likelihood import padded
from routebench_dataset.training.muon import MuonWithAdamW
from routebench_dataset.training.pocket.scaffold import PADDING, Batch, Scaffold
from routebench_dataset.training.pocket.settings import PocketSettings
from routebench_dataset.training.pocket.text import MIXTURE, RECITALS, Writer
from routebench_dataset.training.pocket.vocabulary import Lexicon, make_tokenizer
from routebench_dataset.training.runtime import Runtime
from routebench_dataset.training.trainer import ResumableTrainer, schedule_arguments, trainer_config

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
        data_collator=lambda examples: lesson(lexicon, seed, examples[0]["step"]),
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
    trainer.discard_saves()


def lesson(lexicon: Lexicon, seed: int, step: int) -> dict[str, Any]:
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


def _optimizer(scaffold: Scaffold) -> torch.optim.Optimizer:
    matrices = {name: one for name, one in scaffold.body.named_parameters("body") if one.ndim == 2}
    rest = [one for name, one in scaffold.named_parameters() if name not in matrices]
    groups: list[dict[str, Any]] = [
        {"params": rest, "lr": 0.006, "weight_decay": 0.01},
        {"params": list(matrices.values()), "muon": True, "lr": 0.01, "weight_decay": 0.05},
    ]
    return MuonWithAdamW(groups, betas=(0.9, 0.98), fused=True)


class _PocketTrainer(ResumableTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        return model(**inputs)
