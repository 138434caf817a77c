"""The parts that use small models: bfloat16 against float32, and resuming."""

import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file

from benchmarks.gpu.bench import Bench, stop_after
from routebench_dataset import evaluate_episodes, evaluate_rules, train_lora
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.adapters import WEIGHTS
from routebench_dataset.models.hf.random_qwen import random_qwen
from routebench_dataset.rules import QUEUES, default_rules, make_documents
from routebench_dataset.training.lora.run import ANSWERS, STEPS
from routebench_dataset.training.lora.settings import INITIAL, LoraSettings
from routebench_dataset.training.lora.trainer import train_adapter
from routebench_dataset.training.run import listening
from routebench_dataset.training.runtime import LoraRuntime

POCKET = {
    "rank": 16,
    "alpha": 32,
    "dropout": 0,
    "batch_size": 4,
    "learning_rate": 2.4e-3,
    "schedule": "plateau",
}
RUN = {"categories": 8, "steps": 120, "conditions": ["direct", "gold", "self"]}
REHEARSED_RUN = {"categories": 1, "steps": 2, "learning_rate": 1e-4, "conditions": ["gold"]}
RESUMED = LoraSettings(
    rank=4, steps=4, batch_size=2, dropout=0.3, learning_rate=0.01, warmup=0, train_embeddings=True
)


def precision(bench: Bench) -> None:
    """Train the pocket model in both precisions. Then ask one model in both, and on the CPU."""
    settings: dict[str, Any] = POCKET | (REHEARSED_RUN if bench.rehearsal else RUN)
    asked = settings["conditions"][0]
    with TemporaryDirectory(dir=bench.folder) as scratch:
        folders = {dtype: Path(scratch, dtype) for dtype in ("float32", "bfloat16")}
        settings["perplexity_text"] = text = Path(scratch, "text.txt")
        text.write_text(make_documents(default_rules().first(1), 1, None)[0]["text"], encoding="utf-8")
        losses = {}
        for dtype, folder in folders.items():
            result = train_lora("builtin:pocket", folder, dtype=dtype, device=bench.device, **settings)
            if (result["model"]["device"], result["model"]["dtype"]) != (bench.device, dtype):
                raise RuntimeError(f"The {dtype} run on {bench.device} was scored as {result['model']}.")
            losses[dtype] = fmean(
                json.loads(line)["loss"] for line in (folder / STEPS).read_text().splitlines()
            )
            bench.record(**{dtype: result["summary"] | {"mean_loss": losses[dtype]}})
            bench.check(f"{asked}_selectivity_trained_in_{dtype}", result["summary"][asked] or 0, least=0.9)
        bench.check(
            "mean_loss_change_in_bfloat16", abs(losses["bfloat16"] / losses["float32"] - 1), most=0.03
        )

        reference = _predictions(folders["float32"] / ANSWERS)
        for name, device, dtype in (
            ("in_bfloat16", bench.device, "bfloat16"),
            ("on_the_cpu", "cpu", "float32"),
        ):
            saved = Path(scratch, f"{name}.jsonl")
            evaluate_rules(folders["float32"], conditions=[asked], device=device, dtype=dtype, save=saved)
            same = fmean(reference[question] == answer for question, answer in _predictions(saved).items())
            bench.check(f"same_answers_{name}", same, least=0.98)

    rows = 24 if bench.rehearsal else 1200
    exact, rounded = (
        evaluate_episodes("builtin:tiny", limit=rows, device=bench.device, dtype=dtype)["nrmse"] or 0
        for dtype in ("float32", "bfloat16")
    )
    bench.check("builtin_tiny_nrmse_change_in_bfloat16", abs(rounded - exact), most=0.005)


def resume(bench: Bench) -> None:
    """A random Qwen3.5 with dropout ends the same after an interruption, and with activations recomputed.

    A GPU adds in no fixed order, so the measure is the distance between two ends over the distance trained.
    """
    base, tokenizer = random_qwen()
    base.to(bench.device)
    documents = make_documents(default_rules().first(2), 2, None, "all_first")
    if bench.rehearsal:
        documents = [{**document, "text": document["text"][:80]} for document in documents]

    with TemporaryDirectory(dir=bench.folder) as scratch:

        def train(name: str, **options: Any) -> None:
            runtime = LoraRuntime(device=bench.device, **options)
            train_adapter(
                base, tokenizer, documents, RESUMED, runtime, Path(scratch, name), seed=0, queues=QUEUES
            )

        def weights(name: str, saved: str = FINAL_MODEL) -> torch.Tensor:
            tensors = load_file(Path(scratch, name, saved, WEIGHTS))
            return torch.cat([tensors[key].flatten() for key in sorted(tensors)])

        train("whole")
        train("recomputed", activation_checkpointing=True)
        with stop_after(3):
            train("resumed", resume_every=2)
        taken: list[int] = []
        with listening(taken.append):
            train("resumed", resume_every=2)
        bench.check("first_step_after_resuming", taken[0], least=3)
        trained = weights("whole").dist(weights("whole", INITIAL))
        for name in ("resumed", "recomputed"):
            bench.check(f"{name}_distance", float(weights(name).dist(weights("whole")) / trained), most=0.01)


def _predictions(path: Path) -> dict[str, str]:
    return {line["id"]: line["prediction"] for line in read_answer_lines(path) if "prediction" in line}
