"""`routebench eval attribution`: score a data-attribution method."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from routebench_dataset.attribution.files import as_scores
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.attribution.truth import TruthFile, read_truth, truth_name
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.files import StrPath
from routebench_dataset.results.attribution import AttributionResult
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.training.lora.run import ANSWERS


def evaluate_attribution(
    scores: StrPath | Mapping[str, Any] | Scores,
    *,
    run: StrPath | None = None,
    data: StrPath | None = None,
    config: str | None = None,
    rule_set: str | None = None,
) -> AttributionResult:
    """Score an attribution method: how well it finds each query's documents, and predicts retraining.

    With no run, data or config, the categories in the scores are the truth, and there is no BM25 or LDS.

    Args:
        scores: An .npz in CATT's layout, with scores (queries × documents), query_uids and train_uids.
        run: The run that was attributed. It gives the documents, its answers and any ground truth.
        data: The built dataset, or its Hub id, that the run trained on or that holds the config.
        config: Without a run, the corpus that was scored, such as c25_d10. It is made on the spot unless
            there is data.
        rule_set: That of the config: default or crossed.

    Returns:
        `recall`, `auc`, `mrr` and `lds` with their `intervals`, `baselines` and `ceiling`. The same are given
        on `twins`, and `when_right` on the queries that the model answers rightly.

    Raises:
        InputError: The scores are malformed or transposed, an id is missing, repeated or unknown, or they
            were made for another run.
    """
    if run is not None and (config, rule_set) != (None, None):
        raise InputError("A run knows its corpus. Leave out the config and the rule set.")
    if run is None and config is None and (data, rule_set) != (None, None):
        raise InputError("Say which corpus was scored, as with --config c25_d10, or give the run.")
    given = as_scores(scores)
    if given.method is None and isinstance(scores, str | PathLike):
        given = replace(given, method=Path(scores).stem)
    if run is not None:
        result = _against_run(given, open_run(run, data=data))
    elif config is not None:
        result = _against_corpus(given, config, data, rule_set)
    else:
        result = score_attribution(given)
    if given.dtype:
        result["dtype"] = given.dtype
    return result


def _against_run(scores: Scores, run: StoredRun) -> AttributionResult:
    header = run.result
    if scores.run_key not in (None, header["key"]):
        raise InputError(
            f"These scores were made for the run with the key {scores.run_key}, and {run.location} has the "
            f"key {header['key']}. Give that run, or attribute this one."
        )
    result = score_attribution(scores, run.queries, run.documents, truth=read_truth(run), right=_right(run))
    if (truth := result["ground_truth"]) and (path := run.location.find(truth_name("subsets"))):
        planned = len(TruthFile(run, path).missing())
        if truth["subsets"] < planned:
            truth["planned"] = planned
    result["run"] = {
        "name": header["name"],
        "key": header["key"],
        "model": header["model"],
        "cell": header["cell"],
    }
    return result


def _right(run: StoredRun) -> dict[str, bool]:
    """For each query that the run was scored on, whether its answer was right."""
    saved = run.location.find(ANSWERS)
    said = {line["id"]: line["prediction"] for line in read_answer_lines(saved)} if saved else {}
    return {query["id"]: said[query["id"]] == query["answer"] for query in run.queries if query["id"] in said}


def _against_corpus(
    scores: Scores, config: str, data: StrPath | None, rule_set: str | None
) -> AttributionResult:
    if not (cell := re.fullmatch(r"c([1-9][0-9]{0,8})_d([1-9][0-9]{0,8})", config)):
        raise InputError(f"{config!r} is not a corpus. Name one by its categories and documents, as c25_d10.")
    corpus = load_corpus(data, categories=int(cell[1]), docs=int(cell[2]), rule_set=rule_set)
    return score_attribution(scores, make_queries(corpus.rules), corpus.rows)
