"""`routebench attribute`: score a run's documents against its queries, by a reference method."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from routebench_dataset.attribution.files import read_scores, write_scores
from routebench_dataset.attribution.methods import METHODS
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.results import AttributeResult
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, validate
from routebench_dataset.formats import Format
from routebench_dataset.scoring.attribution_inputs import MAX_SCORES, Scores


def attribute(
    run: StrPath,
    method: str,
    out: StrPath,
    *,
    data: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> AttributeResult:
    """Score how much each of a run's documents helps its answer to each query, and write the scores.

    Args:
        run: A finished LoRA run: its folder, or OWNER/REPO[/RUN][@TAG] on the Hub.
        method: A reference method, such as random, bm25, grad-dot, grad-cosine or tracin.
        out: The .npz file to write.
        data: The dataset that the run was trained on, if that was not the built-in one.
        overwrite: Replace the scores that `out` holds.
        **options: Those of `MethodOptions` that the method takes.

    Returns:
        What was scored, and where the file is. `evaluate_attribution` takes that file.

    Raises:
        InputError: An option is wrong or does not apply to the method, `out` exists already, the run
            or its documents cannot be read, or `tracin` finds no checkpoints.
    """
    check_choice("method", method, METHODS)
    chosen = validate(MethodOptions, options, "Attribution options")
    if unused := sorted(options.keys() - METHODS[method].options):
        raise InputError(f"{unused[0]} has no effect on the method {method}. Leave it out.")
    stored = open_run(run, data=data)
    queries, documents = len(stored.queries), len(stored.documents)
    if queries * documents > MAX_SCORES:
        raise InputError(f"{run} would take {queries * documents:,} scores. The limit is {MAX_SCORES:,}.")
    _check_destination(Path(out), overwrite)

    start = time.monotonic()
    dtype = chosen.dtype if "dtype" in METHODS[method].options else None
    scores = Scores(
        METHODS[method].score(stored, chosen),
        query_uids=[query["id"] for query in stored.queries],
        train_uids=[document["id"] for document in stored.documents],
        query_func=[query["category_id"] for query in stored.queries],
        train_func=[document["category_id"] for document in stored.documents],
        method=method,
        run_key=stored.result["key"],
        dtype=dtype,
    )
    write_scores(out, scores)
    result: AttributeResult = {
        "kind": Format.ATTRIBUTE.kind,
        "format_version": Format.ATTRIBUTE.version,
        "method": method,
        "run": str(run),
        "out": str(out),
        "queries": queries,
        "documents": documents,
        "seconds": round(time.monotonic() - start, 1),
    }
    if dtype:
        result["dtype"] = dtype
    return result


def _check_destination(out: Path, overwrite: bool) -> None:
    """Before the work, which can take hours."""
    if out.suffix != ".npz":
        raise InputError(f"The scores go in an .npz file, and {out} is not one.")
    if out.exists() and not _holds_our_scores(out):
        raise InputError(f"{out} exists, and is not a scores file of ours. Choose another --out.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already holds scores. Choose another --out, or pass --overwrite.")
    try:
        TemporaryFile(dir=next(filter(Path.exists, out.absolute().parents))).close()
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None


def _holds_our_scores(path: Path) -> bool:
    with suppress(InputError):
        return read_scores(path).run_key is not None
    return False
