"""Asking, saving and loading a model that was trained from scratch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.errors import InputError, check_allowed
from routebench_dataset.files import read_json, validate, write_json
from routebench_dataset.formats import Format
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.base import Regressor
from routebench_dataset.models.checkpoint import DENSE_RECORD, Checkpoint, Location
from routebench_dataset.models.dense.architecture import LIMIT, VALUES, Architecture
from routebench_dataset.models.dense.encoding import Batch, Encoder, Row, RowEncoder, TokenEncoder
from routebench_dataset.models.dense.network import Network, TokenHead, backbone_config
from routebench_dataset.models.hf.local import BATCH_TOKENS
from routebench_dataset.models.hf.pretrained import (
    checksum,
    choose_device,
    choose_dtype,
    fingerprint,
    load_pretrained,
)

ROWS_AT_ONCE = 256
REFUSED_FROM = 1.1 * LIMIT
"""Among the millions of Gaussian numbers in a suite, a stray one may pass the limit, but not by this much."""


class DenseRegressor(Regressor):
    """To probe or patch, hook `backbone.layers`, `encode` some rows and call `answer`."""

    def __init__(
        self,
        network: Network,
        tokenizer: Any,
        *,
        name: str,
        default_config: str,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.network, self.tokenizer, self.dtype = network, tokenizer, dtype
        self.architecture, self.backbone = network.architecture, network.backbone
        self.name, self.default_config = name, default_config
        self.allow: Sequence[str] = ()
        self._risks: dict[str, Any] = {}
        self.encoder: Encoder = RowEncoder(self.architecture)
        if self.architecture.encoding == "tokens":
            self.encoder = TokenEncoder(self.architecture, tokenizer)

    @property
    def description(self) -> ModelDescription:  # type: ignore[override]
        """Worked out on each reading, because the user may have edited the weights meanwhile."""
        return {
            "name": self.name,
            "backend": "dense",
            "encoding": self.architecture.encoding,
            "attention": self.architecture.attention,
            "parameters": self.architecture.parameters(),
            "weights": fingerprint(self.network),
            "checksum": checksum(self.network),
            "device": self.device.type,
            "dtype": str(self.dtype).removeprefix("torch."),
            **self._risks,
        }

    @property
    def device(self) -> torch.device:
        return self.network.values.device

    def predict(self, rows: Sequence[Row], further: bool = True) -> list[list[float]]:
        return self._each(rows, further, self.answer)

    def check_rows(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._check_range(row["support_y"], row["support_x"], row["query_x"], row["extra_query_x"] or 0)

    def chosen_experts(self, rows: Sequence[Row]) -> Integers:
        """[rows, layers, top_k]: the experts that work at each row's query."""

        def choose(batch: Batch) -> Tensor:
            layers = [logits.unflatten(0, batch.segments.shape) for logits in self._run(batch).router_logits]
            at_query = torch.cat([batch.at_queries(logits) for logits in layers], dim=1)
            return at_query.topk(self.architecture.top_k).indices

        if not self.architecture.experts:
            raise InputError(f"{self.name} is a dense model, and has no experts.")
        return np.array(self._each(rows, False, choose))

    def encode(self, rows: Sequence[Row], further: bool = True) -> Batch:
        """Dataset rows with one number of shots. The batch's `queries` says where each answer is read."""
        x, y, queries = self._numbers(rows, further)
        self._check_range(y, x, queries)
        return self.encoder.read(rows, x, y, queries).to(self.device)

    def answer(self, batch: Batch) -> Tensor:
        """[episodes, queries], from one forward pass."""
        with torch.no_grad():
            return self.network.decode(batch.at_queries(self._run(batch).last_hidden_state))

    def untrained(self, seed: int = 0) -> Self:
        """The same architecture with random weights: the control for a probe."""
        network = Network.untrained(self.architecture, seed).to(self.device).eval()
        name = f"{self.name}, untrained"
        return type(self)(
            network, self.tokenizer, name=name, default_config=self.default_config, dtype=self.dtype
        )

    def _check_range(self, y: ArrayLike, *x: ArrayLike) -> None:
        """Every model's answers are bounded, and so is what a `tokens` model reads."""
        bounded = [y] if self.architecture.encoding == "rows" else [y, *x]
        if (largest := max(np.abs(numbers).max() for numbers in bounded)) >= REFUSED_FROM:
            problem = (
                f"These episodes hold numbers as large as {largest:.3g}, beyond the model's range, ±{LIMIT}. "
                "Build them with normalise on, and at the scale that it was trained on."
            )
            check_allowed("clipping", self.allow, problem, self._risks)

    def _run(self, batch: Batch) -> Any:
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            return self.network(batch)

    def _each(self, rows: Sequence[Row], further: bool, ask: Callable[[Batch], Tensor]) -> list[Any]:
        rows = list(rows)
        by_shape = defaultdict(list)
        for place, row in enumerate(rows):
            shape = [row.get(column) for column in ("support_y", "extra_query_x")]
            by_shape[tuple(0 if values is None else len(values) for values in shape)].append(place)
        answers: dict[int, Any] = {}
        for group in by_shape.values():
            for start in range(0, len(group), ROWS_AT_ONCE):
                places = group[start : start + ROWS_AT_ONCE]
                batch = self.encode([rows[place] for place in places], further)
                size = max(
                    1, BATCH_TOKENS.get(self.device.type, BATCH_TOKENS["cpu"]) // batch.inputs.shape[1]
                )
                parts = [ask(batch.part(slice(at, at + size))) for at in range(0, len(places), size)]
                answers.update(zip(places, torch.cat(parts).tolist(), strict=True))
        return [answers[place] for place in range(len(rows))]

    def _numbers(self, rows: Sequence[Row], further: bool) -> tuple[Floats, Floats, Floats]:
        def queries_of(row: Row) -> list[Any]:
            extra = row.get("extra_query_x") if further else None
            return [row["query_x"], *([] if extra is None else extra)]

        try:
            x, y = (np.array([row[name] for row in rows], dtype=float) for name in ("support_x", "support_y"))
            queries = np.array([queries_of(row) for row in rows], dtype=float)
            regular = (
                x.ndim == queries.ndim == 3 and y.shape == x.shape[:2] and queries.shape[2] == x.shape[2]
            )
        except (KeyError, TypeError, ValueError):
            regular = False
        if not regular or not all(np.isfinite(numbers).all() for numbers in (x, y, queries)):
            raise InputError("The rows need finite support_x, support_y and query_x, all of one shape.")
        if x.shape[2] != self.architecture.dimensions:
            raise InputError(
                f"{self.name} reads {self.architecture.dimensions} dimensions, and these rows "
                f"have {x.shape[2]}. Ask it episodes like its own, such as --config {self.default_config}."
            )
        return x, y, queries


# Saving and loading. Weights are safetensors in float32, and `dense.json` marks the folder as ours.
#
# A `tokens` folder is a stock causal language model with its tokenizer. A `rows` folder has no `config.json`,
# so that no Auto class takes it for one.

WEIGHTS = "model.safetensors"


def save(model: DenseRegressor, folder: Path) -> None:
    """Write a model that was made here, by training or as an untrained twin."""
    folder.mkdir(parents=True, exist_ok=True)
    network = model.network
    if isinstance(network.head, TokenHead):
        _save_language_model(model, network.head, folder)
    else:
        save_file(network.state_dict(), folder / WEIGHTS)
    record = {"architecture": model.architecture.model_dump(), "default_config": model.default_config}
    write_json(folder / DENSE_RECORD, {"format_version": Format.DENSE_MODEL.version} | record)


def load(location: Location, name: str, device: str = "auto", dtype: str = "auto") -> DenseRegressor:
    place = choose_device(device)
    # Rounding moves answers between solvers, so half precision is only on request.
    precision = choose_dtype("float32" if dtype == "auto" else dtype, place)
    record = read_json(location.require(DENSE_RECORD), Format.DENSE_MODEL)
    architecture = validate(Architecture, record.get("architecture", {}), f"{name}: {DENSE_RECORD}")
    tokenizer = None
    try:
        if architecture.encoding == "tokens":
            stock, tokenizer = load_pretrained(
                Checkpoint(name, "dense", location), device="cpu", dtype="float32"
            )
            head = nn.Linear(architecture.width, len(VALUES), bias=False, device="meta")
            head.weight = nn.Parameter(stock.lm_head.weight[: len(VALUES)].clone())
            network = Network(architecture, stock.model, stock.get_input_embeddings(), head)
        else:
            network = Network.untrained(architecture, seed=0)
            network.load_state_dict(load_file(location.require(WEIGHTS)))
        config = record["default_config"]
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"{name} is damaged: {' '.join(str(error).split())[:200]}") from None
    return DenseRegressor(
        network.to(place).eval(), tokenizer, name=name, default_config=config, dtype=precision
    )


@torch.no_grad()
def _save_language_model(model: DenseRegressor, head: TokenHead, folder: Path) -> None:
    size, pad = len(model.tokenizer), model.tokenizer.pad_token_id
    with torch.device("meta"):
        stock = AutoModelForCausalLM.from_config(
            backbone_config(model.architecture, vocab_size=size, pad_token_id=pad)
        )
    weights = model.backbone.state_dict(prefix="model.") | {
        "model.embed_tokens.weight": model.network.embed(torch.arange(size, device=model.device)),
        "lm_head.weight": head.matrix(),
    }
    stock.load_state_dict(weights, assign=True)
    stock.generation_config = GenerationConfig(max_new_tokens=1, pad_token_id=pad)  # an answer is one token
    stock.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
