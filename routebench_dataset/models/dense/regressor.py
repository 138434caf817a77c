"""A model that was trained from scratch: prediction, saving and loading.

Weights are safetensors in float32, and `dense.json` marks the folder as ours. A `tokens` folder is a stock
causal language model with its tokenizer. A `rows` folder has no `config.json`, so that no Auto class takes it
for one.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig

from routebench_dataset.episodes.batch import EpisodeBatch, Rows, batches, map_batches
from routebench_dataset.errors import InputError, check_allowed
from routebench_dataset.files import read_json, validate, write_json
from routebench_dataset.formats import Format
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.base import Regressor
from routebench_dataset.models.checkpoint import DENSE_RECORD, Checkpoint, Location
from routebench_dataset.models.dense.architecture import LIMIT, VALUES, Architecture
from routebench_dataset.models.dense.encoding import Batch, Encoder, RowEncoder, TokenEncoder
from routebench_dataset.models.dense.network import Network, TokenHead, backbone_config
from routebench_dataset.models.hf.local import BATCH_TOKENS
from routebench_dataset.models.hf.pretrained import choose_device, choose_dtype, load_pretrained
from routebench_dataset.models.identity import checksum, fingerprint
from routebench_dataset.statistics import Integers

WEIGHTS = "model.safetensors"
ROWS_AT_ONCE = 256
REFUSED_FROM = 1.1 * LIMIT
"""Among the millions of Gaussian numbers in a suite, a stray one may pass the limit, but not by this much."""


class DenseRegressor(Regressor):
    """A transformer trained on RouteBench. To probe it, hook `backbone.layers` and call `answer`."""

    batch_size = 1024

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
        self.reads_prompts = self.architecture.encoding == "tokens"
        self.encoder: Encoder = (
            TokenEncoder(self.architecture, tokenizer)
            if self.reads_prompts
            else RowEncoder(self.architecture)
        )

    @property
    def description(self) -> ModelDescription:  # type: ignore[override]
        """Computed on each access, because the user may have edited the weights meanwhile."""
        return {
            "name": self.name,
            "backend": "dense",
            "encoding": self.architecture.encoding,
            "attention": self.architecture.attention,
            **({"least_squares": True} if self.architecture.least_squares else {}),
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

    def predict(self, rows: Rows, extra_queries: bool = True) -> list[list[float]]:
        return self._map(self.answer, rows, extra_queries)

    def check_rows(self, rows: Rows) -> None:
        for _, episodes in batches(rows, size=self.batch_size):
            self._check_range(episodes)

    def chosen_experts(self, rows: Rows) -> Integers:
        """[rows, layers, top_k]: the experts that work at each row's query."""

        def choose(batch: Batch) -> Tensor:
            layers = [logits.unflatten(0, batch.segments.shape) for logits in self._run(batch).router_logits]
            at_query = torch.cat([batch.at_queries(logits) for logits in layers], dim=1)
            return at_query.topk(self.architecture.top_k).indices

        if not self.architecture.experts:
            raise InputError(f"{self.name} is a dense model, and has no experts.")
        return np.array(self._map(choose, rows, extra_queries=False))

    def encode(self, rows: Rows, extra_queries: bool = True) -> Batch:
        """Encode dataset rows of one shape for `answer`. The batch's `queries` has each answer's position."""
        return self._encode(EpisodeBatch.of(rows, extra_queries))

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

    def _check_range(self, episodes: EpisodeBatch) -> None:
        """Every model's answers are bounded, and so is what a `tokens` model reads."""
        bounded = [episodes.support_y]
        if self.reads_prompts:
            bounded += [episodes.support_x, episodes.query_x]
        if (largest := max(np.abs(numbers).max() for numbers in bounded)) >= REFUSED_FROM:
            problem = (
                f"These episodes hold numbers as large as {largest:.3g}, beyond the model's range, ±{LIMIT}. "
                "Build them with normalise on, and at the scale that it was trained on."
            )
            check_allowed("clipping", self.allow, problem, self._risks)

    def _run(self, batch: Batch) -> Any:
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            return self.network(batch)

    def _encode(self, episodes: EpisodeBatch) -> Batch:
        if (dimensions := episodes.support_x.shape[2]) != self.architecture.dimensions:
            raise InputError(
                f"{self.name} reads {self.architecture.dimensions} dimensions, and these rows have "
                f"{dimensions}. Use episodes like those it was trained on: --config {self.default_config}."
            )
        self._check_range(episodes)
        return self.encoder.read(episodes).to(self.device)

    def _map(self, function: Callable[[Batch], Tensor], rows: Rows, extra_queries: bool) -> list[Any]:
        """Each row's output of `function`, which gets as many episodes as one forward pass may take."""
        tokens = BATCH_TOKENS.get(self.device.type, BATCH_TOKENS["cpu"])

        def in_passes(episodes: EpisodeBatch) -> Tensor:
            batch = self._encode(episodes)
            size = max(1, tokens // batch.inputs.shape[1])
            starts = range(0, len(episodes), size)
            return torch.cat([function(batch.part(slice(start, start + size))) for start in starts])

        return map_batches(in_passes, rows, extra_queries, ROWS_AT_ONCE)


def save(model: DenseRegressor, folder: Path) -> None:
    """Write a model that was trained or initialised in this process."""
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
