"""Episodes as tensors, in either encoding.

Each episode is one sequence: its support, then its queries side by side. A query sees the support and itself,
at the positions that it would have alone, so sixteen queries at once get the answers of sixteen prompts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from routebench_dataset.episodes import Episodes, render
from routebench_dataset.episodes.batch import EpisodeBatch
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.dense.architecture import (
    ANSWER,
    LIMIT,
    VALUES,
    ZERO,
    Architecture,
    hundredths,
    number_tokens,
)
from routebench_dataset.statistics import Floats, Integers

SUPPORT, PADDING = 0, -1
NO_LABEL = -100
BINS = np.linspace(-LIMIT, LIMIT, 481)
"""The values that a `rows` model chooses among."""


class Batch(NamedTuple):
    """The network's input."""

    inputs: Tensor  # token ids [episodes, length], or numbers [episodes, length, features]
    segments: Tensor  # [episodes, length]: SUPPORT, PADDING, or k for the k-th query
    positions: Tensor  # [episodes, length]
    queries: Tensor  # [episodes, queries]: where the output is each query's answer

    def part(self, episodes: slice) -> Self:
        return type(self)(*(tensor[episodes] for tensor in self))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))

    def at(self, places: Tensor) -> Self:
        """Only these places of a batch of tokens, in rising order. The queries must be among them."""
        inputs, segments, positions = (tensor.gather(1, places) for tensor in self[:3])
        return type(self)(
            inputs, segments, positions, torch.searchsorted(places.contiguous(), self.queries.contiguous())
        )

    def windows(self, places: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """[episodes, places, size]: the tokens back from each place, and which lie inside its prompt."""
        back = torch.arange(size, device=places.device)
        behind = (places[..., None] - back).clamp(min=0)
        positions = self.positions.gather(1, places)[..., None] - back
        # Before a query comes the support, where a token's place is its position.
        segments = self.segments.gather(1, behind.flatten(1)).view_as(behind)
        sources = behind.where(segments == segments[..., :1], positions.clamp(min=0))
        return self.inputs.gather(1, sources.flatten(1)).view_as(sources), positions >= 0

    def at_queries(self, states: Tensor) -> Tensor:
        """From [episodes, length, n] to [episodes, queries, n]."""
        return states.take_along_dim(self.queries[..., None], dim=1)


class RowEncoder:
    """One position for each (x, y) of the support and for each query. It never sees the prompt's text."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    def labelled(self, episodes: Episodes, every_token: bool = False) -> tuple[Batch, Tensor]:
        """A batch to train on, and the class that each position should predict."""
        batch = self._batch(episodes.support_x, episodes.support_y, episodes.query_x)
        bins = np.rint((episodes.targets - BINS[0]) / (BINS[1] - BINS[0])).clip(0, len(BINS) - 1)
        labels = torch.full(batch.segments.shape, NO_LABEL)
        return batch, labels.scatter(1, batch.queries, torch.from_numpy(bins).long())

    def read(self, episodes: EpisodeBatch) -> Batch:
        """A batch to predict on."""
        return self._batch(episodes.support_x, episodes.support_y, episodes.query_x)

    def length(self, template: str, shots: int) -> int:
        """How much of the context such an episode takes."""
        return self.architecture.shots_read(shots) + 1

    def _batch(self, x: Floats, y: Floats, queries: Floats) -> Batch:
        x, y = x[:, : self.architecture.support_limit], y[:, : self.architecture.support_limit]
        episodes, shots, dimensions = x.shape
        _check_context(shots + 1, self.architecture)
        # A least-squares model also has a position for each column, which holds its unit vector.
        columns = np.tile(
            np.eye(dimensions)[: dimensions * self.architecture.least_squares], (episodes, 1, 1)
        )
        keys = shots + columns.shape[1]
        length = keys + queries.shape[1]
        # x, y, 1 for a query, and 1 for a column
        inputs = np.zeros((episodes, length, dimensions + 2 + self.architecture.least_squares), np.float32)
        inputs[:, :, :dimensions] = np.hstack([x, columns, queries])
        inputs[:, :shots, dimensions] = y
        inputs[:, keys:, dimensions + 1] = 1
        inputs[:, shots:keys, -1] = 1
        places = torch.arange(length).repeat(episodes, 1)
        # All at position 0: a support is a set.
        segments, positions = (places - keys + 1).clamp(min=SUPPORT), torch.zeros_like(places)
        return Batch(torch.from_numpy(inputs), segments, positions, places[:, keys:])


class TokenEncoder:
    """The prompt's tokens. Training skips the text, and writes the numbers' ids into a tokenized template."""

    def __init__(self, architecture: Architecture, tokenizer: Any) -> None:
        self.architecture, self.tokenizer = architecture, tokenizer
        self._words = number_tokens(architecture.dimensions)  # the id of the first word
        self._frames: dict[tuple[str, int], Integers] = {}
        self._blanks: dict[tuple[str, int, int], tuple[Integers, ...]] = {}

    def labelled(self, episodes: Episodes, every_token: bool = False) -> tuple[Batch, Tensor]:
        """A batch to train on, and the next token at each y or, with `every_token`, everywhere."""
        shots, queries = self.architecture.shots_read(episodes.support_y.shape[1]), episodes.query_x.shape[1]
        batch = self._padded([self._blank(name, shots, queries) for name in episodes.template_id.tolist()])
        support = np.dstack([episodes.support_x, episodes.support_y])[:, :shots]
        numbers = np.hstack([part.reshape(len(episodes), -1) for part in (support, episodes.query_x)])
        ids = batch.inputs.numpy()
        ids[ids < self._words] += hundredths(numbers).ravel()
        scale = 10.0 ** episodes.decimals[:, None]  # a completion is rounded like its prompt
        answers = torch.from_numpy(ZERO + hundredths(np.rint(episodes.targets * scale) / scale))
        labels = batch.inputs.roll(-1, 1).scatter(1, batch.queries, answers)
        wanted = batch.segments != PADDING
        return batch, labels.where(wanted if every_token else wanted & (labels < len(VALUES)), NO_LABEL)

    def read(self, episodes: EpisodeBatch) -> Batch:
        """A batch to predict on, from the prompts. Only the extra queries are taken from the numbers."""
        _, shots, dimensions = episodes.support_x.shape
        prompts = self.tokenize(episodes.text["prompt"].fill_null("").to_pylist())
        columns = np.tile(np.roll(np.arange(dimensions + 1), -1), shots + 1)[:-1]
        unknown, answer = self.tokenizer.unk_token_id, self.tokenizer.convert_tokens_to_ids(ANSWER)
        for row_id, ids in zip(episodes.text["id"].to_pylist(), prompts, strict=True):
            shown = ids[ids < self._words] // len(VALUES)
            if unknown in ids or not np.array_equal(shown, columns) or ids[-1] != answer:
                raise InputError(
                    f"This model cannot read the prompt of row {row_id or ''}. It knows the words of "
                    "RouteBench's templates, and numbers with at least two decimals."
                )
        return self._padded(list(map(self._sequence, prompts, hundredths(episodes.query_x[:, 1:]))))

    def length(self, template: str, shots: int) -> int:
        return len(self._frame(template, self.architecture.shots_read(shots)))

    def tokenize(self, prompts: Sequence[str]) -> list[Integers]:
        encodings = self.tokenizer.backend_tokenizer.encode_batch_fast(list(prompts))
        return [np.array(encoding.ids, dtype=np.int64) for encoding in encodings]

    def _frame(self, template: str, shots: int) -> Integers:
        """The ids of a prompt whose numbers are all zero."""
        if (template, shots) not in self._frames:
            x = np.zeros((shots, self.architecture.dimensions))
            self._frames[template, shots] = self.tokenize([render(x, x[:, 0], x[0], 0, template, 2)[0]])[0]
        return self._frames[template, shots]

    def _blank(self, template: str, shots: int, queries: int) -> tuple[Integers, ...]:
        """The sequence of an episode whose numbers are all zero."""
        key = template, shots, queries
        if key not in self._blanks:
            extra = np.zeros((queries - 1, self.architecture.dimensions), np.int64)
            self._blanks[key] = self._sequence(self._frame(template, shots), extra)
        return self._blanks[key]

    def _padded(self, sequences: Sequence[tuple[Integers, ...]]) -> Batch:
        fills = self.tokenizer.pad_token_id, PADDING, 0, 0
        return Batch(
            *(
                pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True, padding_value=fill)
                for arrays, fill in zip(zip(*sequences, strict=True), fills, strict=True)
            )
        )

    def _sequence(self, ids: Integers, extra: Integers) -> tuple[Integers, ...]:
        """One episode's part of a `Batch`. `extra` is the extra queries, in hundredths."""
        if limit := self.architecture.support_limit:
            ends = np.flatnonzero(ids < len(VALUES)) + 1
            ids = np.hstack([ids[: ends[:limit][-1]], ids[ends[-1] :]])
        _check_context(len(ids), self.architecture)
        slots = np.flatnonzero(ids < self._words)[-self.architecture.dimensions :]
        start, queries = slots[0], len(extra) + 1
        tails = np.tile(ids[start:], (queries, 1))
        tails[1:, slots - start] = ids[slots] // len(VALUES) * len(VALUES) + ZERO + extra
        numbered, size = np.arange(1, queries + 1), tails.shape[1]
        return (
            np.hstack([ids[:start], tails.ravel()]),
            np.hstack([np.full(start, SUPPORT), numbered.repeat(size)]),
            np.hstack([np.arange(start), np.tile(np.arange(start, len(ids)), queries)]),
            start + size * numbered - 1,
        )


Encoder = RowEncoder | TokenEncoder


def _check_context(length: int, architecture: Architecture) -> None:
    if length > architecture.context:
        raise ContextError(
            f"An episode takes {length:,} positions, and the model's context is {architecture.context:,}."
        )
