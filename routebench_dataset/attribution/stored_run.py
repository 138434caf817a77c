"""A finished LoRA run, with the documents that it read and the queries to trace to them. Imports no torch."""

from dataclasses import dataclass
from typing import cast

from routebench_dataset.data.load_rules import load_corpus
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, read_json, validate
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, find_marked
from routebench_dataset.models.location import Location
from routebench_dataset.models.record import RECORD, TaughtRules
from routebench_dataset.results.runs import LoraResult
from routebench_dataset.rules import Document, Question
from routebench_dataset.rules.queries import make_queries
from routebench_dataset.training.lora.run import corpus_sha256
from routebench_dataset.training.lora.settings import LoraSettings


@dataclass(frozen=True)
class StoredRun:
    location: Location
    result: LoraResult
    settings: LoraSettings
    taught: TaughtRules
    documents: list[Document]
    """In the order that training shuffled."""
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
    taught = TaughtRules.read(final.require(RECORD))
    return StoredRun(
        location=location,
        result=result,
        settings=validate(LoraSettings, settings, f"The settings of {run}"),
        taught=taught,
        documents=_documents(result, data),
        queries=make_queries(taught.rules.first(taught.categories)),
    )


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
    if result["settings"].get("masked"):
        raise InputError(f"{location} was trained with --mask. Name the run that read all its documents.")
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
