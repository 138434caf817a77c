"""A hooked model: its states at each query can be read, and one site's can be replaced."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.errors import InputError
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.hf.local import BATCH_TOKENS

Row = Mapping[str, Any]
States = NDArray[np.float32]  # [episodes, queries, width]

COMPONENTS = ("residual", "attention", "mlp")
ATTENTION_NAMES = ("self_attn", "attn", "attention", "linear_attn")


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


class HookedModel(ABC):
    description: ModelDescription
    default_config = "pairwise_tiny"

    def __init__(self, modules: Mapping[Site, nn.Module]) -> None:
        self.modules = dict(modules)
        self.stream = [site for site in modules if site.component == "residual"]
        self.layers = len(self.stream)

    @abstractmethod
    def prepare(self, rows: Sequence[Row], further: bool) -> Ask:
        """Encode the rows, to be asked many times. `further` adds their further queries."""

    @abstractmethod
    def untrained(self, seed: int) -> Self:
        """The same architecture with random weights."""

    def fits(self, row: Row, further: bool) -> bool:
        """False if the model's context is too short for it, and `prepare` would not say so."""
        return True


class Trial:
    """One model on one set of episodes."""

    def __init__(self, subject: HookedModel, rows: Sequence[Row], further: bool = False) -> None:
        self._modules, self._ask = subject.modules, subject.prepare(rows, further)
        self._shape = len(rows), 1 + further * len(rows[0]["extra_query_x"])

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
                raise skipped(site)
        return answers


def hook_state(module: nn.Module, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Pass what a module puts out through `change`. Of a tuple, the state is the first item."""

    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    return module.register_forward_hook(hook)


def skipped(site: Site) -> InputError:
    return InputError(f"This model's forward pass skips the {site.component} of layer {site.layer}.")


def sites_of(layers: Sequence[Any]) -> dict[Site, nn.Module]:
    """The output of each layer, and that of its attention and its MLP if every layer has both."""
    modules: dict[Site, nn.Module] = {}
    are_blocks = all(map(_is_block, layers))
    for number, layer in enumerate(layers, start=1):
        modules[Site("residual", number)] = layer
        if are_blocks:
            attention = next(getattr(layer, name) for name in ATTENTION_NAMES if hasattr(layer, name))
            modules |= {Site("attention", number): attention, Site("mlp", number): layer.mlp}
    return modules


def find_blocks(model: nn.Module) -> list[nn.Module]:
    stacks = [
        m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) and all(map(_is_block, m))
    ]
    if len(stacks) != 1:
        raise InputError(
            f"Cannot look inside a {type(model).__name__}. It needs one stack of blocks, each with attention "
            "and an MLP, as in Llama or GPT-2."
        )
    return list(stacks[0])


def _is_block(module: nn.Module) -> bool:
    return hasattr(module, "mlp") and any(hasattr(module, name) for name in ATTENTION_NAMES)


def _index(places: Places) -> tuple[Tensor, Tensor]:
    return torch.arange(len(places.positions))[:, None], places.positions.cpu()


POSITIONS = ("query", "support", "all")


@dataclass(frozen=True)
class Encoded:
    """Episodes that are ready to be asked. Each is one sequence, and all have one length."""

    answer: Callable[[Tensor], Tensor]  # from the numbers of some episodes to [episodes, queries]
    queries: Tensor  # [episodes, queries]: where each answer is read
    support: Tensor  # [episodes, length]: true at the support's positions
    shortcut: Callable[[Tensor, Tensor, int], Tensor] | None = None
    """The same answers sooner, from episodes, their residual stream and its layer. It may run no hook."""

    def __call__(self, announce: Announce) -> Floats:
        slots = torch.arange(self.queries.numel()).view_as(self.queries)
        answers = []
        for episodes in self.batches():
            announce(Places(slots[episodes], self.queries[episodes]))
            with torch.no_grad():
                answers.append(self.answer(episodes))
        return as_floats(torch.cat(answers))

    def batches(self, episodes: int | None = None, copies: int = 1) -> Sequence[Tensor]:
        """The numbers up to `episodes`, in parts of which so many `copies` fill one forward pass."""
        budget = BATCH_TOKENS.get(self.support.device.type, BATCH_TOKENS["cpu"])
        size = max(1, budget // (copies * self.support.shape[1]))
        return torch.split(torch.arange(episodes or len(self.support)), size)

    def mask(self, positions: str, episodes: Tensor) -> Tensor:
        """[episodes, length]: true at one of the sets of `POSITIONS`."""
        support = self.support[episodes]
        if positions == "query":
            return torch.zeros_like(support).scatter(1, self.queries[episodes], True)
        return {"support": support, "all": torch.ones_like(support)}[positions]


class HookedRegressor(HookedModel):
    sequential = False
    """Whether each layer feeds the next one alone. If so, the layers below an edit can be skipped."""

    @abstractmethod
    def prepare(self, rows: Sequence[Row], further: bool) -> Encoded: ...


def as_floats(values: Tensor) -> Floats:
    return values.detach().cpu().double().numpy()
