"""A finished LoRA run, with the documents that it read and the queries to trace to them. Imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, read_json, validate
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, Location, UnavailableError, find_marked
from routebench_dataset.models.record import TrainingRules, read_record
from routebench_dataset.rules import Document, Question
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.training.lora.run import corpus_sha256
from routebench_dataset.training.lora.settings import LoraSettings
from routebench_dataset.training.results import LoraResult


@dataclass(frozen=True)
class StoredRun:
    location: Location
    final: Location
    """Of the final adapter, which a run that was pushed alone has at its root."""
    result: LoraResult
    settings: LoraSettings
    taught: TrainingRules
    corpus: list[Document]
    """The list that training shuffled, with any documents that were masked."""
    documents: list[Document]
    """Those that the run learned from, in the same order."""
    queries: list[Question]


def open_run(run: StrPath, *, data: StrPath | None = None) -> StoredRun:
    """Read a run from its folder or from the Hub. Its weights stay where they are.

    A run keeps only a hash of its documents, so they are made again or read from `data`, and then checked.
    """
    location = Location.parse(run)
    result = _read_result(location)
    if (final := find_marked(location, ADAPTER_CONFIG)) is None:
        raise InputError(f"{run} has lost the {ADAPTER_CONFIG} of its final model.")
    recorded = result["settings"]
    settings = recorded["training"] | {"epochs": None, "checkpoints": recorded["checkpoints"]}
    if (taught := read_record(final).taught) is None:
        raise InputError(f"{final} has lost the record of the rules that it was taught.")
    corpus, masked = _documents(result, data), set(recorded.get("masked", ()))
    return StoredRun(
        location=location,
        final=final,
        result=result,
        settings=validate(LoraSettings, settings, f"The settings of {run}"),
        taught=taught,
        corpus=corpus,
        documents=[document for document in corpus if document["id"] not in masked],
        queries=make_queries(taught.rules.first(taught.categories)),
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
        seed=result.get("data_seed") or 0,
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
