"""Results as the commands store them, from the real scorers on made-up answers."""

import json
from functools import cache

import numpy as np

from routebench_dataset.data.load_rules import load_corpus
from routebench_dataset.episodes.splits import Split
from routebench_dataset.models.record import TaughtRules
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.scoring.experts import score_experts
from routebench_dataset.scoring.routing import score_suite
from routebench_dataset.scoring.selectivity import score_selectivity
from routebench_dataset.training.dense.run import dense_run
from routebench_dataset.training.dense.settings import dense_settings
from routebench_dataset.training.lora.run import BaseModelSpec, LoraExperiment, ScoringSettings
from routebench_dataset.training.lora.settings import LoraSettings

OTHERS = ("nuisance", "regime_swap", "natural_language", "shots", "transitions")


def store(folder, name, result):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result))


@cache
def episodes(config, split, count):
    return Split(f"{config}_tiny", split).table(count).to_pylist()


@cache
def routing(noise, config="pairwise", count=120, suite=False):
    """The scores of the oracle router with some noise."""
    names = [(config, "test"), *([(config, "test_ood"), *((other, "test") for other in OTHERS)] * suite)]
    answered, rng = [], np.random.default_rng(0)
    for rows in (episodes(*name, count) for name in names):
        first = [row["solver_predictions"][row["oracle_route"]] for row in rows]
        further = [row["extra_solver_predictions"][row["oracle_route"]] for row in rows]
        answered.append((rng.normal(first, noise), rows, rng.normal(further, noise)))
    return score_suite(answered, resamples=40)


def evaluated(name, scores, **model):
    return {"kind": "episodes", "format_version": 1, "model": {"name": name, **model}} | scores


def dense(scores, seed=0, size="tiny", **changes):
    settings = dense_settings(size, encoding="rows", configs=["pairwise_tiny"], **changes)
    run, config = dense_run(settings, seed), "pairwise_tiny"
    experts = score_experts(np.array([[[0]], [[1]]]), ["ridge", "knn"])
    return run.header() | {
        "model": {
            "name": "final_model",
            "encoding": "rows",
            "weights": run.key,
            "parameters": run.bytes // 4,
        },
        "summary": {"nrmse": scores["nrmse"]},
        "routing": {config: scores},
        "true_target": {config: {"route_f1": 61.0, "route_f1_multi": 82.0}},
        "experts": {config: experts} if settings.experts else {},
    }


@cache
def selectivity(learned):
    """The scores of a model that knows the rules of the first `learned` categories of four."""
    rows = make_questions(default_rules().first(4), ["direct", "gold", "retrieval_rule"])
    return score_selectivity(
        [r["answer"] if r["category_index"] < learned else r["choices"][0] for r in rows], rows
    )


def lora(learned, seed, docs=1, data_seed=0, **training):
    corpus = load_corpus(categories=4, docs=docs, seed=data_seed)
    job = LoraExperiment(
        BaseModelSpec("builtin:random-qwen3.5", "float32"),
        corpus.rows,
        TaughtRules(corpus.rules, 4),
        LoraSettings(**training),
        ScoringSettings(),
        seed,
    )
    run = job.run(f"c4_d{docs}_s{seed}", {"categories": 4, "docs": docs})
    return run.header() | {"scores": selectivity(learned), "summary": {"perplexity_ratio": 1 + learned / 10}}
