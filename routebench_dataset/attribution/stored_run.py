"""A finished LoRA run, with the documents that it read and the queries to trace to them. Imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, read_json, validate
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, Location, UnavailableError, find_marked
from routebench_dataset.models.record import read_record
from routebench_dataset.rules import Document, Question, RuleSet
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.training.lora.run import corpus_sha256
from routebench_dataset.training.lora.settings import LoraSettings
from routebench_dataset.training.results import LoraResult


@dataclass(frozen=True)
class StoredRun:
    """What an attribution method needs of a finished run.

    Args:
        location: The run's folder, here or on the Hub. As a string, it is what `load_run` takes.
        final: The folder of the final adapter, which a run that was pushed alone has at its root.
        result: Its `result.json`.
        settings: How it was trained.
        rules: The whole rule set.
        categories: How many of the first categories it was trained on.
        corpus: The list that training shuffled, with any documents that were masked.
        documents: The documents that it learned from, in the same order.
        queries: The questions whose answers are to be traced to those documents.
    """

    location: Location
    final: Location
    result: LoraResult
    settings: LoraSettings
    rules: RuleSet
    categories: int
    corpus: list[Document]
    documents: list[Document]
    queries: list[Question]


def open_run(run: StrPath, *, data: StrPath | None = None) -> StoredRun:
    """Read a run from its folder or from the Hub. No weights are loaded.

    A run keeps only a hash of its documents, so they are made again or read from `data`, and then checked.

    Args:
        run: A finished LoRA run: its folder, or OWNER/REPO[/RUN][@TAG] on the Hub.
        data: The dataset that the run was trained on, if that was not the built-in one.

    Returns:
        The run, with its documents and queries.

    Raises:
        InputError: It is no finished LoRA run, or it was trained on other documents.
    """
    location = Location.parse(run)
    result = _read_result(location)
    if (final := find_marked(location, ADAPTER_CONFIG)) is None:
        raise InputError(f"{run} has lost the {ADAPTER_CONFIG} of its final model.")
    recorded = result["settings"]
    settings = recorded["training"] | {"epochs": None, "checkpoints": recorded["checkpoints"]}
    if (trained := read_record(final).training_rules) is None:
        raise InputError(f"{final} has lost the record of the rules that it was trained on.")
    corpus, masked = _documents(result, data), set(recorded.get("masked", ()))
    return StoredRun(
        location=location,
        final=final,
        result=result,
        settings=validate(LoraSettings, settings, f"The settings of {run}"),
        rules=trained.rules,
        categories=trained.categories,
        corpus=corpus,
        documents=[document for document in corpus if document["id"] not in masked],
        queries=make_queries(trained.rules.first(trained.categories)),
    )


@contextmanager
def loading_base() -> Iterator[None]:
    """A pushed run does not say where on its owner's machine a local base model was."""
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} If the run's base model is elsewhere, name it with --base."
        ) from None


def _read_result(location: Location) -> LoraResult:
    if (path := location.find(RESULT_FILE)) is None:
        raise InputError(f"{location} is not a finished run. A sweep's runs are the folders inside it.")
    result = cast(LoraResult, read_json(path, Format.RUN))
    if result["kind"] != "lora":
        raise InputError(f"{location} is a {result['kind']} run. Attribution needs one of `train lora`.")
    if "corpus" in result["cell"]:
        raise InputError(
            f"{location} was trained on a --corpus, whose documents have no known categories. "
            "Build a dataset with `build corpora`, and train with --data."
        )
    return result


def _documents(result: LoraResult, data: StrPath | None) -> list[Document]:
    cell, recorded = result["cell"], result["settings"]
    corpus = load_corpus(
        data,
        categories=cell["categories"],
        docs=cell["docs"],
        seed=result["data_seed"] or 0,
        layout=cell["layout"],
        wording=cell["wording"],
        rule_set=cell.get("rule_set", "default"),
    )
    left_out = set(recorded.get("left_out", ()))
    documents = [document for document in corpus.rows if document["id"] not in left_out]
    if corpus_sha256(documents) != recorded["corpus_sha256"]:
        where = "the built-in ones" if data is None else f"those in {data}"
        raise InputError(
            f"{result['name']} was trained on other documents than {where}. Name its dataset with --data."
        )
    return documents
