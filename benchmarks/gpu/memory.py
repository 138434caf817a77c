"""A few steps of the `paper` recipe, and their scoring, on a GPU held to the memory of a 40 GB card."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from accelerate.utils.memory import clear_device_cache
from transformers import AutoModelForCausalLM

from benchmarks.gpu.bench import Bench
from benchmarks.paper_shape import CARD_GIB, GIB, config_and_tokenizer, heaviest_run
from routebench_dataset.models.builtin import BUILTINS, Builtin
from routebench_dataset.rules import QUEUES
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.training.lora.base import load_base, release_base
from routebench_dataset.training.lora.run import LoraExperiment
from routebench_dataset.training.lora.trainer import lora_trainer
from routebench_dataset.training.results import LoraResult
from routebench_dataset.training.run import complete, listening

NAME = "builtin:random-qwen3.5-4b"
REHEARSED_SHAPE = {
    "vocab_size": 2000,
    "num_hidden_layers": 2,
    "full_attention_interval": 2,
    **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), 16),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 1),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 1),
}


def memory(bench: Bench) -> None:
    shape = REHEARSED_SHAPE if bench.rehearsal else {}
    BUILTINS[NAME] = Builtin(make=partial(_random_model, *config_and_tokenizer(**shape), bench.device))
    experiment = _shortened(bench)
    try:
        with _small_card(bench), TemporaryDirectory(dir=bench.folder) as scratch:
            _as_the_recipe_has_it(bench, experiment, Path(scratch, "recipe"))
            clear_device_cache(garbage_collection=not bench.rehearsal)
            _with_every_activation_kept(bench, experiment, Path(scratch, "kept"))
    finally:
        release_base()


def _as_the_recipe_has_it(bench: Bench, experiment: LoraExperiment, folder: Path) -> None:
    ends = []

    def step_ended(step: int) -> None:
        bench.record(step=step, **_peaks(bench, "training"))
        ends.append(time.monotonic())

    with listening(step_ended):
        result = cast(LoraResult, complete(experiment.plan("heaviest"), folder))
    bench.record(seconds_a_step=round(ends[-1] - ends[-2], 2), **_peaks(bench, "with_scoring"))
    bench.check(f"passes_a_step_within_{CARD_GIB}_gib", result["pace"]["accumulation"], most=1)


def _with_every_activation_kept(bench: Bench, experiment: LoraExperiment, folder: Path) -> None:
    """That does not fit, so the run must split its steps to finish."""
    runtime = experiment.runtime.model_copy(update={"activation_checkpointing": False})
    base, tokenizer = load_base(experiment.base, experiment.runtime)
    documents, settings = experiment.corpus.documents, experiment.settings
    trainer = lora_trainer(base, tokenizer, documents, settings, runtime, folder, seed=0, queues=QUEUES)
    passes = trainer.run("Training")[-1].get("accumulation", 1)
    bench.check("passes_a_step_with_every_activation_kept", passes, least=1 if bench.rehearsal else 2)


def _shortened(bench: Bench) -> LoraExperiment:
    run = heaviest_run(categories=[1], docs=[10]) if bench.rehearsal else heaviest_run()
    scoring: dict[str, Any] = {"categories": 8}  # enough to fill the largest batch of questions
    if bench.rehearsal:
        short = [PlainDocument(id=row["id"], text=row["text"][:80]) for row in run.corpus.documents]
        run = replace(run, corpus=replace(run.corpus, documents=short))
        scoring = {"conditions": ("retrieval_property",)}
    return replace(
        run,
        base=replace(run.base, name=NAME),
        settings=run.settings.model_copy(update={"steps": 2 if bench.rehearsal else 4, "checkpoints": 0}),
        scoring=run.scoring.model_copy(update=scoring),
        runtime=run.runtime.model_copy(update={"device": bench.device}),
    )


def _random_model(config: Any, tokenizer: Any, device: str) -> tuple[Any, Any]:
    with torch.device(device):  # on a CPU, drawing the full size's weights would take minutes
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval(), tokenizer


@contextmanager
def _small_card(bench: Bench) -> Iterator[None]:
    if bench.rehearsal:
        yield
        return
    _, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(min(1.0, CARD_GIB * GIB / total))
    torch.cuda.reset_peak_memory_stats()
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def _peaks(bench: Bench, stage: str) -> dict[str, float]:
    """So far: of the tensors, and of what the allocator has taken for them. A CPU counts neither."""
    if bench.rehearsal:
        return {}
    torch.cuda.synchronize()
    return {
        f"{stage}_peak_gib": round(torch.cuda.max_memory_allocated() / GIB, 1),
        f"{stage}_reserved_gib": round(torch.cuda.max_memory_reserved() / GIB, 1),
    }
