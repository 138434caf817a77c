"""The calls that made the first release's examples. It made them once, and the tests make them again.

Paths are relative to the examples' folder, so that no stored file holds a local one.
"""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from accelerate.optimizer import AcceleratedOptimizer

import routebench_dataset as routebench
from routebench_dataset.metrics.modules import Selectivity
from routebench_dataset.release import load_split
from routebench_dataset.scoring.routing import score_routing

BASE, BASE_COMMIT = "org/base", "b" * 40
ARCHIVE = "org/archive"
STEPS, STEPS_BEFORE_SAVE = 4, 2
TRAINING = {"steps": STEPS, "resume_every": STEPS_BEFORE_SAVE}
LORA = TRAINING | {"rank": 2, "batch_size": 2, "learning_rate": 0.01, "dropout": 0.0, "checkpoints": 1}
DENSE = TRAINING | {"layers": 1, "width": 8, "heads": 2, "feed_forward": 8, "warmup": 1, "batch_size": 6}
DENSE |= {"configs": ["pairwise_tiny"], "validation_rows": 24, "test_rows": 120}
CATEGORIES = "inputs/categories.toml"


def build_episodes(out):
    return routebench.build("episodes", out, configs=["pairwise_tiny"], rows=12)


def build_paid_bank(out):
    options = {"writer": "anthropic", "model": "writer", "categories": 1, "concurrency": 1}
    return routebench.build("paraphrases", out, categories_file=CATEGORIES, **options)


def build_corpora(out):
    options = {"configs": ["c1_d2", "questions_c1"], "paraphrases": "data"}
    return routebench.build("corpora", out, categories_file=CATEGORIES, **options)


def train_lora(out, model=BASE, **changes):
    """On the built-in rules."""
    options = {"categories": 1, "docs": 2, "conditions": ["cloze"], "perplexity_text": "inputs/text.txt"}
    return routebench.train_lora(model, out, **options | LORA | changes)


def train_dense(out, **changes):
    return routebench.train_dense(out, **DENSE | changes)


def sweep(out, recipe="inputs/recipe.toml", **options):
    """On the user's own rules, in the stored corpus."""
    return routebench.sweep(recipe, out, data="data", **options)


def evaluate_rules(save=None):
    return routebench.evaluate_rules("runs/lora", conditions=["cloze", "retrieval_property"], save=save)


def evaluate_episodes(save=None):
    return routebench.evaluate_episodes("runs/dense", data="data", save=save)


def baselines():
    return routebench.baselines("pairwise_tiny", only=["ridge", "oracle_router"], limit=24, resamples=20)


def interpret():
    return routebench.interpret_model("runs/dense", limit=72)


def routing_metric():
    rows = load_split("data", "routebench", "pairwise_tiny", "test")
    return score_routing([row["solver_predictions"]["huber"] for row in rows], rows, resamples=20)


def selectivity_metric():
    rows = load_split("data", "cedar-birch", "questions_c1", "test")
    return Selectivity().compute(predictions=[row["choices"][0] for row in rows], references=rows)


# What these return is printed and never read back, but scripts rely on its keys.
PRINTED = {
    "build": lambda: build_corpora("built"),
    "verify": lambda: routebench.verify("data/cedar-birch"),
    "push": lambda: routebench.push("data/cedar-birch", "org/cedar-birch", dry_run=True),
    "sweep_estimate": lambda: sweep("planned", dry_run=True),
}


def serve_base(hub):
    """Put the base model on the loopback Hub, at the commit that the stored adapters name."""
    repo = hub.create(BASE)
    repo.commits[BASE_COMMIT], repo.refs["main"] = read_files("base"), BASE_COMMIT


def read_files(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_json(path, value):
    write(path, json.dumps(value, indent=1).encode() + b"\n")


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


@contextmanager
def interrupted():
    with counted_steps(interrupt_at=STEPS_BEFORE_SAVE + 1), pytest.raises(KeyboardInterrupt):
        yield


@contextmanager
def counted_steps(interrupt_at=None):
    """Yields a mock that counts the training steps taken meanwhile. At `interrupt_at` it acts as Ctrl-C."""
    real_step = AcceleratedOptimizer.step

    def step(*arguments):
        if steps.call_count == interrupt_at:
            raise KeyboardInterrupt
        real_step(*arguments)

    with patch.object(AcceleratedOptimizer, "step", autospec=True, side_effect=step) as steps:
        yield steps
