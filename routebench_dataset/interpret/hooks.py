"""Hooked models, and runners that record or replace their hidden states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from routebench_dataset.errors import InputError
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.hf.local import BATCH_TOKENS
from routebench_dataset.statistics import Floats, Integers

Row = Mapping[str, Any]
States = NDArray[np.float32]  # [episodes, queries, width]
Array = TypeVar("Array", States, Tensor)

COMPONENTS = ("residual", "attention", "mlp")
POSITIONS = ("query", "support", "all")
MAX_CACHE_BYTES = 1 << 29  # past this, states are recomputed whenever they are needed


class Site(NamedTuple):
    component: str
    layer: int
    """From 1. The residual stream of layer k is what block k puts out."""


class Places(NamedTuple):
    """Where one forward pass holds the queries."""

    slots: Tensor  # [sequences, n]: episode × queries + query
    positions: Tensor  # [sequences, n]: the position of each in its sequence


Announce = Callable[[Places | None], None]
Ask = Callable[[Announce], Floats]
"""Answers [episodes, queries], with NaN for no number. It announces each forward pass before making it."""


@dataclass(frozen=True)
class Encoded:
    """Episodes that are ready to be asked. Each is one sequence, and all have one length."""

    answer: Callable[[Tensor], Tensor]  # from the indices of some episodes to [episodes, queries]
    queries: Tensor  # [episodes, queries]: where each answer is read
    support: Tensor  # [episodes, length]: true at the support's positions
    shortcut: Callable[[Tensor, Tensor, int], Tensor] | None = None
    """The same answers faster, from episodes, their residual stream and its layer. It may run no hook."""

    def __call__(self, announce: Announce) -> Floats:
        slots = torch.arange(self.queries.numel()).view_as(self.queries)
        answers = []
        for episodes in self.batches():
            announce(Places(slots[episodes], self.queries[episodes]))
            with torch.no_grad():
                answers.append(self.answer(episodes))
        return _as_floats(torch.cat(answers))

    def batches(self, episodes: int | None = None, copies: int = 1) -> Sequence[Tensor]:
        """The indices below `episodes`, in batches sized so that `copies` of one fill a forward pass."""
        budget = BATCH_TOKENS.get(self.support.device.type, BATCH_TOKENS["cpu"])
        size = max(1, budget // (copies * self.support.shape[1]))
        return torch.split(torch.arange(episodes or len(self.support)), size)

    def mask(self, positions: str, episodes: Tensor) -> Tensor:
        """[episodes, length]: true at one of the sets of `POSITIONS`."""
        support = self.support[episodes]
        if positions == "query":
            return torch.zeros_like(support).scatter(1, self.queries[episodes], True)
        return {"support": support, "all": torch.ones_like(support)}[positions]


class HookedModel(ABC):
    """A model, with the module whose output is the state at each site. See `backends` for the kinds."""

    description: ModelDescription
    default_config = "pairwise_tiny"

    def __init__(self, modules: Mapping[Site, nn.Module]) -> None:
        self.modules = dict(modules)
        self.stream = [site for site in modules if site.component == "residual"]
        self.layers = len(self.stream)

    @abstractmethod
    def prepare(self, rows: Sequence[Row], extra_queries: bool) -> Ask:
        """Encode the rows once, for many forward passes."""

    @abstractmethod
    def untrained(self, seed: int) -> Self:
        """The same architecture with random weights."""

    def fits_context(self, row: Row, extra_queries: bool) -> bool:
        """False if the model's context is too short for it, and `prepare` would not say so."""
        return True


class HookedRegressor(HookedModel):
    """A hooked model that answers with numbers, so that its answers have gradients."""

    sequential = False
    """Whether each layer feeds the next one alone. If so, the layers below an edit can be skipped."""

    @abstractmethod
    def prepare(self, rows: Sequence[Row], extra_queries: bool) -> Encoded: ...


@dataclass(frozen=True)
class Subspace(Generic[Array]):
    """`read @ write` projects a hidden state onto it."""

    read: Array  # [width, rank]: from a state to its coordinates
    write: Array  # [rank, width]: from coordinates back to a state

    def patched(self, states: Array, sources: Array) -> Array:
        """`states`, with the coordinates of `sources`."""
        patched: Array = (sources - states) @ self.read @ self.write
        patched += states
        return patched


class Edit(NamedTuple):
    """At each of its positions, an episode takes the coordinates that a source has at the same position."""

    site: Site
    positions: str
    subspace: Subspace[Tensor]


class Runner:
    """Runs one model on one set of episodes, to record or patch the states at the queries' positions."""

    def __init__(self, model: HookedModel, rows: Sequence[Row], extra_queries: bool = False) -> None:
        self._modules, self._ask = model.modules, model.prepare(rows, extra_queries)
        self._shape = len(rows), 1 + extra_queries * len(rows[0]["extra_query_x"])

    def record(self, sites: Collection[Site]) -> tuple[Floats, dict[Site, States]]:
        """The answers, and the states at `sites`."""
        states: dict[Site, Tensor] = {}

        def keep(site: Site, hidden: Tensor, places: Places) -> Tensor:
            if site not in states:
                states[site] = torch.empty(self._shape[0] * self._shape[1], hidden.shape[-1])
            states[site][places.slots] = hidden[_index(places)].float().cpu()
            return hidden

        answers = self._run(sites, keep)
        if not all(states[site].isfinite().all() for site in sites):
            raise InputError("The model's states are not finite. Try --dtype float32.")
        return answers, {site: states[site].view(*self._shape, -1).numpy() for site in sites}

    def patch(self, site: Site, states: States) -> Floats:
        """The answers when the states at `site` are replaced by these."""
        given = torch.from_numpy(states).flatten(0, 1)

        def replace(_: Site, hidden: Tensor, places: Places) -> Tensor:
            hidden = hidden.clone()
            hidden[_index(places)] = given[places.slots].to(hidden)
            return hidden

        return self._run([site], replace)

    def _run(self, sites: Collection[Site], visit: Callable[[Site, Tensor, Places], Tensor]) -> Floats:
        places: Places | None = None
        visited = {site: torch.zeros(self._shape, dtype=torch.bool).flatten() for site in sites}

        def announce(new: Places | None) -> None:
            nonlocal places
            places = new

        def change(site: Site, hidden: Tensor) -> Tensor:
            if places is None:
                return hidden
            visited[site][places.slots] = True
            return visit(site, hidden, places)

        with ExitStack() as hooks:
            for site in sites:
                hooks.enter_context(hook_state(self._modules[site], partial(change, site)))
            answers = self._ask(announce)
        # A hook that never ran would pass for a null result.
        for site, seen in visited.items():
            if not seen.all():
                raise _skipped_error(site)
        return answers


class Replay(Runner):
    """A runner that can edit any position. It caches the states, so an edit costs only the layers above it.

    If `quick`, edits take the model's shortcut. That is for training and validation, never for the test set.
    """

    def __init__(
        self, model: HookedRegressor, rows: Sequence[Row], extra_queries: bool = False, quick: bool = False
    ) -> None:
        super().__init__(model, rows, extra_queries)
        self.encoded, self._model = cast(Encoded, self._ask), model
        self._shortcut = self.encoded.shortcut if quick else None
        self._cache: dict[Site, Tensor] = {}

    def states(self, site: Site, episodes: Tensor) -> Tensor:
        """[episodes, length, width], unedited."""
        if not self._can_cache:
            return self._record([site], episodes)[site]
        if site not in self._cache:
            sites = {site, *self._model.stream} - self._cache.keys()
            parts = [self._record(sites, part) for part in self.encoded.batches()]
            self._cache |= {each: torch.cat([part[each] for part in parts]) for each in sites}
        return self._cache[site][episodes]

    def edited(self, edits: Sequence[Edit], episodes: Tensor, sources: Tensor) -> Tensor:
        """The answers under several edits of one site, from one forward pass, and with their gradients.

        `episodes` and `sources` are [edits, n], and the answers are [edits, n, queries].
        """
        (site,) = {edit.site for edit in edits}
        if not self.encoded.queries[episodes].equal(self.encoded.queries[sources]):
            raise ValueError("A source must have its episode's template, or their positions do not match.")
        patched = []
        for edit, batch, source in zip(edits, episodes, sources, strict=True):
            states = self.states(site, batch)
            new = edit.subspace.patched(states.float(), self.states(site, source).float()).to(states)
            patched.append(new.where(self.encoded.mask(edit.positions, batch)[..., None], states))
        return self._resume(site, torch.cat(patched), episodes.flatten()).view(*episodes.shape, -1)

    @torch.no_grad()
    def answers(self, edit: Edit, sources: Integers) -> Floats:
        """The answers of every episode under an edit. `sources` has one entry an episode."""
        every = torch.from_numpy(sources)
        parts = [self.edited([edit], batch[None], every[batch][None])[0] for batch in self.encoded.batches()]
        return _as_floats(torch.cat(parts))

    @torch.no_grad()
    def patch(self, site: Site, states: States) -> Floats:
        if not (self._skipped_below(site) and self._can_cache):
            return super().patch(site, states)
        answers = []
        for batch in self.encoded.batches():
            hidden = self.states(site, batch)
            places = self.encoded.queries[batch][..., None].expand(-1, -1, hidden.shape[-1])
            given = torch.from_numpy(states)[batch].to(hidden)
            answers.append(self._resume(site, hidden.scatter(1, places, given), batch))
        return _as_floats(torch.cat(answers))

    @cached_property
    def _can_cache(self) -> bool:
        first = self._record(self._model.stream, torch.arange(1))
        return len(self.encoded.queries) * sum(states.nbytes for states in first.values()) <= MAX_CACHE_BYTES

    @torch.no_grad()
    def _record(self, sites: Collection[Site], episodes: Tensor) -> dict[Site, Tensor]:
        states: dict[Site, Tensor] = {}

        def keep(site: Site, hidden: Tensor) -> Tensor:
            states[site] = hidden.clone()  # the next layer may work in place
            return hidden

        with ExitStack() as hooks:
            for site in sites:
                hooks.enter_context(hook_state(self._modules[site], partial(keep, site)))
            self.encoded.answer(episodes)
        if missed := set(sites) - states.keys():
            raise _skipped_error(min(missed))
        return states

    def _resume(self, site: Site, states: Tensor, episodes: Tensor) -> Tensor:
        if self._shortcut and site.component == "residual":
            return self._shortcut(episodes, states, site.layer)
        with _passing_through(self._skipped_below(site)), hook_state(self._modules[site], lambda _: states):
            return self.encoded.answer(episodes)

    def _skipped_below(self, site: Site) -> list[nn.Module]:
        """The layers whose work is thrown away when all the states at `site` are given."""
        if self._model.sequential and site.component == "residual":
            return [self._modules[below] for below in self._model.stream[: site.layer]]
        return []


def hook_state(module: nn.Module, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Pass what a module puts out through `change`. Of a tuple, the state is the first item."""

    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    return module.register_forward_hook(hook)


def _skipped_error(site: Site) -> InputError:
    return InputError(f"This model's forward pass skips the {site.component} of layer {site.layer}.")


def _index(places: Places) -> tuple[Tensor, Tensor]:
    return torch.arange(len(places.positions))[:, None], places.positions.cpu()


def _as_floats(values: Tensor) -> Floats:
    return values.detach().cpu().double().numpy()


@contextmanager
def _passing_through(layers: Sequence[Any]) -> Iterator[None]:
    """Have these layers return their input. Their hooks still run."""
    replaced = [vars(layer).get("forward") for layer in layers]
    for layer in layers:
        layer.forward = lambda hidden, *_, **__: hidden
    try:
        yield
    finally:
        for layer, forward in zip(layers, replaced, strict=True):
            del layer.forward
            if forward:
                layer.forward = forward
