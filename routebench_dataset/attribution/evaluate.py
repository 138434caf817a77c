"""`routebench eval attribution`: score a data-attribution method."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from routebench_dataset.attribution.files import as_scores
from routebench_dataset.attribution.methods import embedding
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.attribution.truth import truth_files
from routebench_dataset.errors import InputError, MissingExtraError
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.files import StrPath
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.results.attribution import AttributionResult
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.scoring.lds import GroundTruth
from routebench_dataset.training.lora.run import ANSWERS


def evaluate_attribution(
    scores: StrPath | Mapping[str, Any] | Scores,
    *,
    run: StrPath | None = None,
    data: StrPath | None = None,
    config: str | None = None,
    rule_set: str | None = None,
    queries: StrPath | None = None,
    base: StrPath | None = None,
    trust_remote_code: bool = False,
) -> AttributionResult:
    """Score an attribution method: how well it finds each query's documents, and predicts retraining.

    With no run, data or config, the categories in the scores are the truth, and there is no BM25 or LDS.

    Args:
        scores: An .npz in CATT's layout, with scores (queries × documents), query_uids and train_uids.
        run: The run that was attributed. It gives the documents, its answers and any ground truth.
        data: The built dataset, or its Hub id, that the run trained on or that holds the config. For a run on
            a corpus, that corpus.
        config: Without a run, the corpus that was scored, such as c25_d10. It is made on the spot unless
            there is data.
        rule_set: That of the config: default, crossed or decoys.
        queries: For a run on a corpus, the file of queries.
        base: The run's base model, if that was a folder which is now elsewhere.
        trust_remote_code: Run code that comes with that model.

    Returns:
        `recall`, `auc`, `mrr`, `lds` and `lds_sparse`, with their `intervals`, `baselines` and `ceiling`. The
        same are given on `twins`, `when_right` on the queries that the model answers rightly, and against
        the run's `other_truths`.

    Raises:
        InputError: The scores are malformed or transposed, an id is missing, repeated or unknown, or they
            were made for another run.
    """
    if run is not None and (config, rule_set) != (None, None):
        raise InputError("A run knows its corpus. Leave out the config and the rule set.")
    if run is None and config is None and (data, rule_set) != (None, None):
        raise InputError("Say which corpus was scored, as with --config c25_d10, or give the run.")
    if run is None and (queries or base or trust_remote_code):
        raise InputError("The queries, the base and its code go with a run. Give that, or leave them out.")
    given = as_scores(scores)
    if given.method is None and isinstance(scores, str | PathLike):
        given = replace(given, method=Path(scores).stem)
    if run is not None:
        options = MethodOptions(base=str(base) if base else None, trust_remote_code=trust_remote_code)
        result = _against_run(given, open_run(run, data=data, queries=queries), options)
    elif config is not None:
        result = _against_corpus(given, config, data, rule_set)
    else:
        result = score_attribution(given)
    if given.dtype:
        result["dtype"] = given.dtype
    return result


def _against_run(scores: Scores, run: StoredRun, options: MethodOptions) -> AttributionResult:
    header = run.result
    if scores.run_key not in (None, header["key"]):
        raise InputError(
            f"These scores were made for the run with the key {scores.run_key}, and {run.location} has the "
            f"key {header['key']}. Give that run, or attribute this one."
        )
    if scores.queries_sha256 not in (None, run.queries_sha256):
        raise InputError("These scores were made for other queries. Give those, or attribute these.")
    similar, warnings, right = None, [], _right(run)
    try:
        queries, documents = ([row["id"] for row in rows] for rows in (run.queries, run.documents))
        similar = Scores(embedding(run, options), queries, documents)
    except (MissingExtraError, UnavailableError) as error:
        warnings.append(
            f"The untrained embeddings are missing as a baseline, so there is no verdict. {error}"
        )

    def against(truth: GroundTruth | None, planned: int) -> AttributionResult:
        result = score_attribution(
            scores, run.queries, run.documents, truth=truth, right=right, embedding=similar
        )
        if (size := result["ground_truth"]) and size["subsets"] < planned:
            size["planned"] = planned
        result["run"] = {
            "name": header["name"],
            "key": header["key"],
            "model": header["model"],
            "cell": header["cell"],
        }
        result["warnings"] += warnings
        return result | {"dtype": scores.dtype} if scores.dtype else result

    truths = [(file.finished(), len(file.missing())) for file in truth_files(run)]
    first, *others = [against(*pair) for pair in truths if pair[0].subsets > 1] or [against(None, 0)]
    return first | {"other_truths": others} if others else first


def _right(run: StoredRun) -> dict[str, bool]:
    """For each query that the run was scored on, whether its answer was right."""
    saved = None if run.queries_sha256 else run.location.find(ANSWERS)
    said = {line["id"]: line["prediction"] for line in read_answer_lines(saved)} if saved else {}
    return {query["id"]: said[query["id"]] == query["answer"] for query in run.queries if query["id"] in said}


def _against_corpus(
    scores: Scores, config: str, data: StrPath | None, rule_set: str | None
) -> AttributionResult:
    if not (cell := re.fullmatch(r"c([1-9][0-9]{0,8})_d([1-9][0-9]{0,8})", config)):
        raise InputError(f"{config!r} is not a corpus. Name one by its categories and documents, as c25_d10.")
    corpus = load_corpus(data, categories=int(cell[1]), docs=int(cell[2]), rule_set=rule_set)
    return score_attribution(scores, make_queries(corpus.rules), corpus.rows)
