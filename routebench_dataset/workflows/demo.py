"""`routebench demo`: the real pipeline, small enough for two cores."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import evaluate
from datasets import load_dataset

from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.errors import MissingExtraError, require
from routebench_dataset.files import StrPath, read_toml, write_json
from routebench_dataset.metrics import metric_path
from routebench_dataset.models.builtin import TINY
from routebench_dataset.models.location import UnavailableError
from routebench_dataset.progress import say
from routebench_dataset.release import check_destination
from routebench_dataset.rules.configs import CORPORA, PARAPHRASES
from routebench_dataset.sweeps.recipes import recipe_path
from routebench_dataset.workflows.baselines import baselines
from routebench_dataset.workflows.build import build
from routebench_dataset.workflows.interpret_model import interpret_model
from routebench_dataset.workflows.train_lora import train_lora
from routebench_dataset.workflows.write_report import write_report

MODEL = "HuggingFaceTB/SmolLM2-135M"
CONFIGS = ("pairwise", "pairwise_tiny", "four_way_tiny", "nuisance_tiny", "regime_swap_tiny")
TINY_CONFIG, PAIRED_CONFIG = "four_way_tiny", "pairwise_tiny"
BASELINES = ("ridge", "lasso", "huber", "knn", "global_mixture", "oracle_router", "true_target")
CATEGORIES, DOCS = 3, 10
CONDITIONS = ("direct", "cloze", "gold")

Result = dict[str, Any]
Kept = TypeVar("Kept")


def demo(
    out: StrPath = ".", *, model: str = MODEL, on_stage: Callable[[str, Any], None] | None = None
) -> Result:
    """Build the datasets under `out`, score and probe a transformer, and teach `model` a few rules.

    A stage whose model or extra is not at hand is listed under `skipped`. `on_stage` gets each result as it
    comes.
    """
    data = Path(out)
    folder = data / "runs" / "demo"
    stages: dict[str, tuple[str, Callable[[], Any]]] = {
        "build": ("Building the datasets", lambda: _build_missing(data)),
        "solvers": ("Scoring RouteBench's solvers", lambda: _score_solvers(data)),
        "tiny": ("Scoring a transformer trained on RouteBench", lambda: _score_tiny(data, folder)),
        "inside": ("Looking inside it", lambda: _keep(folder, "inside", interpret_model(TINY))),
        "rules": (f"Teaching {model} {CATEGORIES} rules", lambda: _teach(data, folder, model)),
        "report": ("Writing the report", lambda: write_report(folder)),
    }
    result: Result = {"skipped": {}}
    for number, (name, (title, stage)) in enumerate(stages.items(), 1):
        say(f"[{number}/{len(stages)}] {title}")
        try:
            result[name] = stage()
        except (MissingExtraError, UnavailableError) as error:
            result["skipped"][name] = f"Skipped: {title}. {error}"
            continue
        if on_stage:
            on_stage(name, result[name])
    return result


def _build_missing(out: Path) -> Result:
    """Whatever the user has built here already, with settings of their own, stays as it is."""
    there = {name: check_destination(out / name, name) for name in (EPISODES, PARAPHRASES, CORPORA)}
    episodes = there[EPISODES]
    datasets: Result = {}
    if missing := [config for config in CONFIGS if not episodes or config not in episodes.configs]:
        datasets |= build("episodes", out, configs=missing)["datasets"]
    for part, name in (("paraphrases", PARAPHRASES), ("corpora", CORPORA)):
        if not there[name]:
            datasets |= build(part, out)["datasets"]
    return {"out": str(out), "datasets": datasets}


def _score_solvers(data: Path) -> Result:
    rows = load_dataset(str(data.resolve() / EPISODES), "pairwise", split="test")
    routed = [row[route] for row, route in zip(rows["solver_predictions"], rows["oracle_route"], strict=True)]
    scores: Result = evaluate.load(metric_path("routing")).compute(predictions=routed, references=rows)
    return scores


def _score_tiny(data: Path, folder: Path) -> Result:
    metric = evaluate.load(metric_path("routing"))

    def score(config: str, suffix: str = "") -> Result:
        reference = _keep(folder, f"baselines{suffix}", baselines(config, data, only=BASELINES))
        tiny = _keep(
            folder, f"tiny{suffix}", metric.compute(model=TINY, config=config, suite=True, data=data)
        )
        return {"config": config, "scores": reference["baselines"] | {TINY: tiny}}

    return score(TINY_CONFIG) | {"paired": score(PAIRED_CONFIG, "-paired")}


def _teach(data: Path, folder: Path, model: str) -> Result:
    require("train")
    metric = evaluate.load(metric_path("selectivity"))
    before = metric.compute(model=model, categories=CATEGORIES, conditions=CONDITIONS, data=data)
    _keep(folder, "before", before)
    settings = read_toml(recipe_path("laptop"))["training"]
    run = train_lora(
        model, folder / "adapter", categories=CATEGORIES, docs=DOCS, data=data, conditions=(), **settings
    )
    after = _keep(folder, "after", metric.compute(model=run["folder"], conditions=CONDITIONS))
    return {"before": before, "after": after, "adapter": run["folder"]}


def _keep(folder: Path, name: str, result: Kept) -> Kept:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / f"demo-{name}.json", result)
    return result
