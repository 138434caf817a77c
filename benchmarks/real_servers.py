"""Do real servers give the answers of local scoring? This starts each on loopback, and asks it every way.

python -m benchmarks.real_servers [--server llama.cpp|transformers] [--model ID --pre-tokenizer NAME]

It needs `llama-server` on PATH, and `pip install gguf "transformers[serving]"`.
"""

import argparse
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import requests
from huggingface_hub import snapshot_download

from benchmarks.llama_gguf import write_gguf
from routebench_dataset.evaluation.rules import ChoiceLine, ask_questions
from routebench_dataset.models.api.server import ServerModel
from routebench_dataset.models.base import Model
from routebench_dataset.models.builtin import local_folder
from routebench_dataset.models.load import load_model
from routebench_dataset.rules import DEFAULT_CONDITIONS, default_rules, make_questions
from routebench_dataset.rules.questions import RETRIEVAL, Question

HOST = "127.0.0.1"
CONTEXT = 512
START_SECONDS = 300
TOLERANCE = 0.01
"""For a log-probability. Both sides compute in float32, in another order."""


@dataclass(frozen=True)
class Agreement:
    methods: str
    asked: int
    answered: int
    same: int
    largest_gap: float | None
    """Between the server's log-probability of a choice and the local one."""

    @property
    def holds(self) -> bool:
        return self.same == self.answered > 0 and (self.largest_gap or 0) < TOLERANCE

    def __str__(self) -> str:
        gap = "" if self.largest_gap is None else f" Log-probabilities differ by {self.largest_gap:.1e}."
        return f"{self.methods}: {self.answered} of {self.asked} answered, and {self.same} as locally.{gap}"


@contextmanager
def llama_cpp(folder: Path, pre_tokenizer: str = "gpt-2") -> Iterator[str]:
    with TemporaryDirectory() as scratch:
        write_gguf(folder, file := Path(scratch, "model.gguf"), pre_tokenizer)
        exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
        small = ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1", "--cache-ram", "0"]
        with _serving(["llama-server", "--model", str(file), *exact, *small]) as url:
            yield url


@contextmanager
def transformers_serve(folder: Path) -> Iterator[str]:
    program = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(folder)]
    with _serving(
        [*program, "--device", "cpu", "--dtype", "float32", "--max-model-len", str(CONTEXT)]
    ) as url:
        yield url


def agreements(name: str, url: str, rows: list[Question], local: dict[str, ChoiceLine]) -> list[Agreement]:
    """Ask the best way that the server offers, and then without that way, until only a free reply is left."""
    model = ServerModel(name, url, keep_going=True)
    found = []
    for way in ("scorer", "top_tokens"):
        if getattr(model, way):
            found.append(_compare(model, rows, local))
            setattr(model, way, None)
        # Only likelihoods can be calibrated, as local scoring does in retrieval.
        rows = [row for row in rows if row["condition"] not in RETRIEVAL]
    return [*found, _compare(model, rows, local)]


def local_answers(folder: Path, rows: list[Question]) -> dict[str, ChoiceLine]:
    model = load_model(folder, device="cpu")
    assert isinstance(model, Model)
    return ask_questions(model, rows)


def _compare(model: Model, rows: Sequence[Question], local: dict[str, ChoiceLine]) -> Agreement:
    pairs = [(line, local[name]) for name, line in ask_questions(model, rows).items()]
    gaps = [
        abs(theirs - ours)
        for served, reference in pairs
        for theirs, ours in zip(served.get("scores", []), reference["scores"], strict=False)
    ]
    return Agreement(
        methods=" and ".join(sorted({served["method"] for served, _ in pairs})),
        asked=len(pairs),
        answered=sum(served["prediction"] is not None for served, _ in pairs),
        same=sum(served["prediction"] == reference["prediction"] for served, reference in pairs),
        largest_gap=max(gaps, default=None),
    )


@contextmanager
def _serving(command: list[str]) -> Iterator[str]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", HOST, "--port", str(port)]
    with TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            if not _becomes_ready(server, url := f"http://{HOST}:{port}"):
                log.seek(0)
                raise RuntimeError(f"The server did not start:\n{log.read()[-2000:]}")
            yield url
        finally:
            server.kill()


def _becomes_ready(server: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if requests.get(f"{url}/health", timeout=5).ok:
                return True
        time.sleep(0.2)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", choices=["llama.cpp", "transformers"], action="append")
    parser.add_argument("--model", default="builtin:pocket", help="A Llama with a byte-level tokenizer.")
    parser.add_argument("--pre-tokenizer", default="gpt-2", help="llama.cpp's name for it, such as smollm.")
    parser.add_argument("--categories", type=int, default=2)
    parser.add_argument("--condition", action="append")
    arguments = parser.parse_args()
    folder = local_folder(arguments.model) or Path(
        snapshot_download(arguments.model, allow_patterns=["*.json", "model.safetensors"])
    )
    rules = default_rules().first(arguments.categories)
    rows = make_questions(rules, arguments.condition or DEFAULT_CONDITIONS)
    local = local_answers(folder, rows)

    servers = {
        "llama.cpp": llama_cpp(folder, arguments.pre_tokenizer),
        "transformers": transformers_serve(folder),
    }
    results = []
    for name in arguments.server or servers:
        with servers[name] as url:
            for agreement in agreements(str(folder), url, rows, local):
                print(f"{name}, {agreement}", flush=True)
                results.append(agreement)
    sys.exit(not all(agreement.holds for agreement in results))


if __name__ == "__main__":
    main()
