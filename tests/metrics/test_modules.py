from pathlib import Path

import evaluate
import pandas as pd
import pytest
from datasets import Dataset

from routebench_dataset import InputError, metric_path, push
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.metrics import METRICS
from routebench_dataset.rules import default_rules, make_questions
from tests.scoring import planted

EVAL = Path(__file__).parents[2] / "eval"
QUESTIONS = make_questions(default_rules().first(2))


@pytest.mark.parametrize("name", METRICS)
def test_the_checkouts_modules_are_the_installed_ones(name):
    for file in (f"{name}.py", "README.md"):
        assert (EVAL / name / file).read_text() == Path(metric_path(name), file).read_text()


def test_routing_takes_rows_whole_or_in_batches():
    rows = load_episodes("pairwise_tiny", "test", limit=60)
    oracle = [row["solver_predictions"][row["oracle_route"]] for row in rows]
    metric = evaluate.load(str(EVAL / "routing"))
    whole = metric.compute(predictions=oracle, references=rows)
    metric.add_batch(predictions=oracle[:59], references=rows.select(range(59)))
    metric.add(prediction=oracle[59], reference=rows[59])
    assert metric.compute() == whole
    assert (whole["gap_closed"], len(metric)) == (100, 0)
    with pytest.raises(InputError, match="NaN"):
        metric.compute(predictions=[float("nan"), *oracle[1:]], references=rows)


def test_selectivity_of_the_true_answers():
    metric = evaluate.load(str(EVAL / "selectivity"))
    result = metric.compute(predictions=[row["answer"] for row in QUESTIONS], references=QUESTIONS)
    assert (result["direct"]["selectivity"], result["retrieval_rule"]["accuracy"]) == (1, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"predictions": [], "references": []},
        {"references": QUESTIONS},
        {"model": str, "references": QUESTIONS},
    ],
)
def test_incomplete_input_is_refused(arguments):
    with pytest.raises(InputError):
        evaluate.load(metric_path("selectivity")).compute(**arguments)


@pytest.mark.parametrize("options", [{"config_name": "four_way"}, {"seed": 1}, {"unparseable": "count"}])
def test_an_option_given_at_loading_is_refused(options):
    with pytest.raises(InputError, match="no effect"):
        evaluate.load(metric_path("routing"), **options)


def test_an_option_of_a_model_is_refused_beside_predictions_which_are_then_kept():
    metric = evaluate.load(metric_path("selectivity"))
    metric.add_batch(predictions=[row["answer"] for row in QUESTIONS], references=QUESTIONS)
    with pytest.raises(InputError, match="'categories'"):
        metric.compute(categories=1)
    assert metric.compute()["direct"]["categories"] == 2


def test_attribution_takes_arrays_beside_a_datasets_rows():
    queries, documents = Dataset.from_list(planted.QUERIES), pd.DataFrame(planted.DOCUMENTS)
    arrays = {"scores": planted.OWN.tolist(), "query_uids": queries["id"], "train_uids": documents["id"]}
    metric = evaluate.load(str(EVAL / "attribution"))
    result = metric.compute(predictions=arrays, references=queries, documents=documents)
    assert (result["recall"], result["baselines"]["bm25"]["recall"]) == (1, 1 / 8)
    for arguments, message in [
        ({"predictions": planted.OWN}, "joined by id"),
        ({"predictions": arrays}, "name no categories"),
        ({"predictions": arrays, "references": queries}, "with documents"),
        ({"predictions": arrays, "rnu": "folder"}, "Did you mean 'run'"),
    ]:
        with pytest.raises(InputError, match=message):
            metric.compute(**arguments)
    with pytest.raises(InputError, match="batches"):
        metric.add_batch(predictions=arrays, references=queries)


def test_attribution_loads_from_the_hub(hub):
    push("attribution", "org/tracing", public=True)
    assert evaluate.load("org/tracing").compute(predictions=planted.scores(planted.OWN))["auc"] == 1
