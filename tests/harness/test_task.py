import lm_eval
import pytest
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from routebench_dataset import evaluate_rules, lm_eval_path
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.harness.task import CedarBirch
from routebench_dataset.rules import default_rules, make_questions
from tests.tiny import tiny


def test_lm_eval_agrees_with_documents_in_context(tmp_path):
    model, tokenizer = tiny("gpt2")
    options = {"categories": 2, "seed": 0, "context": "own", "context_docs": 1, "layout": "rule_first"}
    tasks = TaskManager(include_path=lm_eval_path(), include_defaults=False, metadata=options)
    conditions = ["cloze", "retrieval_property"]
    theirs = lm_eval.simple_evaluate(
        HFLM(model, tokenizer=tokenizer, batch_size=16),
        tasks=[f"cedar_birch_{condition}" for condition in conditions],
        task_manager=tasks,
    )
    scores = [
        float(score) for s in theirs["samples"].values() for row in s for score, _ in row["filtered_resps"]
    ]
    evaluate_rules(model, tokenizer=tokenizer, conditions=conditions, save=tmp_path / "ours", **options)
    lines = read_answer_lines(tmp_path / "ours")
    ours = [score for line in lines for score in line["scores"] + line.get("neutral_scores", [])]
    assert sorted(scores) == pytest.approx(sorted(ours), abs=1e-3)


def test_lm_eval_asks_about_the_crossed_rules():
    metadata = {"categories": 4, "rule_set": "crossed"}
    rows = CedarBirch({"task": "cedar_birch_direct", "metadata": metadata}).dataset["test"]
    expected = make_questions(default_rules(rule_set="crossed").first(4), ["direct"])
    assert rows.remove_columns("context").to_list() == expected


def test_lm_eval_agrees_with_our_own_scoring():
    model, tokenizer = tiny("gpt2")
    tasks = TaskManager(
        include_path=lm_eval_path(), include_defaults=False, metadata={"categories": 4, "seed": 3}
    )
    names = ["cedar_birch", "cedar_birch_gold_reversed"]
    theirs = lm_eval.simple_evaluate(
        HFLM(model, tokenizer=tokenizer, batch_size=64), tasks=names, task_manager=tasks
    )
    results = {name.removeprefix("cedar_birch_"): figures for name, figures in theirs["results"].items()}
    ours = evaluate_rules(model, tokenizer=tokenizer, categories=4, seed=3, conditions=list(results))
    assert len(results) == 6
    assert ours["direct"]["selectivity"] != 0
    for condition, figures in results.items():
        for name in {"accuracy", "selectivity", "selectivity_held_out", "selectivity_directed"} & ours[
            condition
        ].keys():
            assert figures[f"{name},none"] == pytest.approx(ours[condition][name])
