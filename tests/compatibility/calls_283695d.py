"""The calls that made the second release's examples. They share the first release's inputs and base model."""

import routebench_dataset as routebench
from tests.compatibility import calls

SHARED = ("base", "inputs")
CONDITIONS = ["direct", "gold_reversed", "retrieval_property"]
SCORES = "scores.npz"
EPISODES = {"config": "pairwise_tiny", "limit": 12}


def build_corpora(out):
    configs = ["c1_d2", "questions_c1", "queries"]
    return routebench.build("corpora", out, categories_file=calls.CATEGORIES, configs=configs)


def train_lora(out, **changes):
    """On a base model in a folder, and on built-in rules that the default seed does not draw."""
    return calls.train_lora(out, "base", categories=2, data_seed=3, conditions=CONDITIONS, **changes)


def train_dense(out):
    return calls.train_dense(out, further_configs=[])


def train_pocket(out):
    return routebench.train_pocket(out, steps=2, test_categories=1)


def attribute(out):
    return routebench.attribute("runs/lora", "grad-dot", out)


def retrain():
    return routebench.retrain("runs/lora", 4, shuffles=2, workers=1)


def retrain_by_category():
    return routebench.retrain("runs/lora", by_category=True, shuffles=1, workers=1)


def evaluate_attribution():
    return routebench.evaluate_attribution(SCORES, run="runs/lora")


def evaluate_rules(save):
    return routebench.evaluate_rules("runs/lora", conditions=["cloze"], untrained=1, save=save)


def evaluate_replies(save):
    return routebench.evaluate_rules(
        lambda _: "Birch", categories=2, seed=3, conditions=["cloze"], untrained=1, save=save
    )


def evaluate_episodes(save):
    return routebench.evaluate_episodes("runs/dense", save=save, **EPISODES)


def evaluate_episode_replies(save):
    return routebench.evaluate_episodes(lambda _: "0.5", extra_queries=True, save=save, **EPISODES)


def compare():
    return routebench.compare("answers/rules.jsonl", "answers/replies.jsonl")


def sweep(out, **options):
    return routebench.sweep("two-seeds.toml", out, data="data", workers=1, **options)


def sweep_table(out):
    return routebench.sweep(out=out, table=True)
