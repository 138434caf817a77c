"""`routebench eval attribution`: score a data-attribution method."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from routebench_dataset.attribution.files import as_scores
from routebench_dataset.attribution.methods import embedding
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.attribution.truth import TruthFile, truth_files
from routebench_dataset.errors import InputError, MissingExtraError
from routebench_dataset.files import StrPath
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.results.attribution import AttributionResult
from routebench_dataset.rules.load import Corpus, load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.attribution_inputs import Scores

Attributed = StoredRun | Corpus | None
"""With None, the categories in the scores are the truth."""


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
    if run is None and (base or trust_remote_code):
        raise InputError("The base and its code go with a run. Give that, or leave them out.")
    attributed, given = what_was_attributed(run, data, config, rule_set, queries), named_scores(scores)
    if not isinstance(attributed, StoredRun):
        return score_against(given, attributed, {})
    check_made_for(given, attributed)
    options = MethodOptions(base=str(base) if base else None, trust_remote_code=trust_remote_code)
    try:
        similar = Scores(embedding(attributed, options), *attributed.ids)
    except (MissingExtraError, UnavailableError) as error:
        missing = f"The untrained embeddings are missing as a baseline, so there is no verdict. {error}"
        return score_against(given, attributed, {}, [missing])
    return score_against(given, attributed, {"embedding": similar})


def named_scores(scores: StrPath | Mapping[str, Any] | Scores) -> Scores:
    given = as_scores(scores)
    unnamed = given.method is None and isinstance(scores, str | PathLike)
    return replace(given, method=Path(str(scores)).stem) if unnamed else given


def what_was_attributed(
    run: StrPath | None,
    data: StrPath | None,
    config: str | None,
    rule_set: str | None,
    queries: StrPath | None,
) -> Attributed:
    """From the arguments of `evaluate_attribution`."""
    if run is not None:
        if (config, rule_set) != (None, None):
            raise InputError("A run knows its corpus. Leave out the config and the rule set.")
        return open_run(run, data=data, queries=queries)
    if queries:
        raise InputError("The queries go with a run. Give that, or leave them out.")
    if config is None:
        if (data, rule_set) != (None, None):
            raise InputError("Say which corpus was scored, as with --config c25_d10, or give the run.")
        return None
    if not (cell := re.fullmatch(r"c([1-9][0-9]{0,8})_d([1-9][0-9]{0,8})", config)):
        raise InputError(f"{config!r} is not a corpus. Name one by its categories and documents, as c25_d10.")
    return load_corpus(data, categories=int(cell[1]), docs=int(cell[2]), rule_set=rule_set)


def check_made_for(scores: Scores, run: Attributed) -> None:
    if not isinstance(run, StoredRun):
        return
    if scores.run_key not in (None, run.result["key"]):
        raise InputError(
            f"These scores were made for the run with the key {scores.run_key}, and {run.location} has the "
            f"key {run.result['key']}. Give that run, or attribute this one."
        )
    if scores.queries_sha256 not in (None, run.queries_sha256):
        raise InputError("These scores were made for other queries. Give those, or attribute these.")


def score_against(
    scores: Scores, attributed: Attributed, baselines: Mapping[str, Scores], warnings: Sequence[str] = ()
) -> AttributionResult:
    """With a run, against each of its ground truths."""
    check_made_for(scores, attributed)

    def score(*rows: Any, **known: Any) -> AttributionResult:
        result = score_attribution(scores, *rows, baselines=baselines, **known)
        result["warnings"] += warnings
        return result | {"dtype": scores.dtype} if scores.dtype else result

    if not isinstance(run := attributed, StoredRun):
        return score(make_queries(run.rules), run.rows) if run else score()
    header, said = run.result, run.answers()
    right = {q["id"]: said[q["id"]]["prediction"] == q["answer"] for q in run.queries if q["id"] in said}

    def against(file: TruthFile | None) -> AttributionResult:
        result = score(run.queries, run.documents, truth=file.finished() if file else None, right=right)
        if file and (size := result["ground_truth"]):
            if size["subsets"] < (planned := len(file.missing())):
                size["planned"] = planned
            if file.shipped:
                size["shipped"] = True
        result["run"] = {
            "name": header["name"],
            "key": header["key"],
            "model": header["model"],
            "cell": header["cell"],
        }
        return result

    first, *others = list(map(against, truth_files(run))) or [against(None)]
    return first | {"other_truths": others} if others else first
