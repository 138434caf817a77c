"""A user's torch module, `forward(support_x, support_y, query_x)`, as a subject.

Such modules lay an episode out in many ways, so a few episodes are run first to see how this one does.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.interpret.numeric import Encoded, NumericSubject
from routebench_dataset.interpret.subject import Row, Site, find_blocks, hook_state, sites_of
from routebench_dataset.models.arrays import ArrayFunction

SAMPLE = 7  # episodes; few lengths equal it, so the episodes' axis can be told from the positions'


class Arrays(NamedTuple):
    support_x: Tensor
    support_y: Tensor
    query_x: Tensor

    def part(self, episodes: Tensor | slice) -> "Arrays":
        return Arrays(*(array[episodes].clone() for array in self))  # the module may work in place

    def one_query_each(self) -> "Arrays":
        support = (array.repeat_interleave(self.query_x.shape[1], 0) for array in self[:2])
        return Arrays(next(support), next(support), self.query_x.flatten(0, 1)[:, None])


@dataclass(frozen=True)
class Layout:
    episode_axis: int
    length: int
    queries: Tensor  # the position of each


class LayoutError(InputError):
    """The module's states are not one sequence an episode, with a position for each query."""


class ModuleSubject(NumericSubject):
    """It works on a copy, so the user's module keeps its mode, its gradients and its hooks."""

    def __init__(self, model: ArrayFunction, layers: Sequence[str] | None) -> None:
        self._model, self._named = model, layers
        self._forward, self._module = copy.deepcopy((model.function, model.module))
        self._module.eval().requires_grad_(False)
        self._watched = sites_of(_layers(self._module, layers))
        self._names: dict[nn.Module, str] = {part: name for name, part in self._module.named_modules()}
        # The instruments hook these, through which each state passes as [episodes, length, width].
        super().__init__({site: nn.Identity() for site in self._watched})
        self.description = model.description | {"layers": [self._name(site) for site in self.stream]}

    def prepare(self, rows: Sequence[Row], further: bool) -> Encoded:
        """Queries that do not share a sequence are asked one at a time, and their sequences are joined."""
        like = next((own for own in self._module.parameters() if own.is_floating_point()), torch.empty(0))
        queries = [[row["query_x"], *(row["extra_query_x"] if further else ())] for row in rows]
        support = ([row[name] for row in rows] for name in ("support_x", "support_y"))
        arrays = Arrays(*map(like.new_tensor, (*support, queries)))
        sample, count = arrays.part(torch.arange(SAMPLE) % len(rows)), len(queries[0])
        try:
            layout, copies = self._layout(sample), 1
        except LayoutError:
            layout, copies = self._layout(sample._replace(query_x=sample.query_x[:, :1])), count

        def through_tap(episodes: int, site: Site, hidden: Tensor) -> Tensor:
            own = hidden.movedim(layout.episode_axis, 0)
            tapped: Tensor = self.modules[site](own.reshape(episodes, -1, own.shape[-1]))
            return tapped.reshape(own.shape).movedim(0, layout.episode_axis)

        def answer(episodes: Tensor) -> Tensor:
            own = arrays.part(episodes)
            with ExitStack() as hooks:
                for site, module in self._watched.items():
                    hooks.enter_context(hook_state(module, partial(through_tap, len(episodes), site)))
                return self._answers(own if copies == 1 else own.one_query_each()).reshape(-1, count)

        places = (layout.length * torch.arange(copies)[:, None] + layout.queries).flatten().to(like.device)
        is_support = torch.ones(copies * layout.length, dtype=torch.bool, device=like.device)
        is_support[places] = False
        return Encoded(answer, places.expand(len(rows), -1), is_support.expand(len(rows), -1))

    def untrained(self, seed: int) -> Self:
        """A module need not know how it was initialised, so the entries of each weight are shuffled."""
        twin, generator = type(self)(self._model, self._named), torch.Generator().manual_seed(seed)
        for weight in twin._module.parameters():
            weight.copy_(
                weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight)
            )
        return twin

    def _answers(self, arrays: Arrays) -> Tensor:
        answers, wanted = self._forward(*arrays), arrays.query_x.shape[:2]
        if not isinstance(answers, Tensor) or answers.squeeze().shape != torch.empty(wanted).squeeze().shape:
            given = f"the shape {tuple(answers.shape)}" if isinstance(answers, Tensor) else "no tensor"
            raise InputError(
                f"{self.description['name']} gave {given}. It must give a number for each episode and query, "
                f"in the shape {tuple(wanted)}."
            )
        return answers.reshape(wanted)

    @torch.enable_grad()
    def _layout(self, sample: Arrays) -> Layout:
        """A query's position is the one through which the last layer moves its answer most."""
        answers, states = self._watch(sample)
        last, shapes = states[self.stream[-1]], {own.shape[:-1] for own in states.values()}
        if len(shapes) > 1 or SAMPLE not in last.shape[:-1][:2]:
            seen = ", ".join(f"{self._name(site)} {tuple(own.shape)}" for site, own in states.items())
            raise LayoutError(
                f"The layers must all put out [episodes, positions, width], with the same positions. "
                f"For {SAMPLE} episodes they gave: {seen}."
            )
        axis, places = last.shape.index(SAMPLE), []
        for own in answers.T:
            gradient = None
            if own.requires_grad:
                (gradient,) = torch.autograd.grad(own.sum(), last, retain_graph=True, allow_unused=True)
            if gradient is None or not gradient.any():
                raise InputError(
                    f"The answers have no gradient at {self._name(self.stream[-1])}. Name layers that they "
                    "depend on, and use no `no_grad` or `detach` after those."
                )
            sizes = gradient.movedim(axis, 0).reshape(SAMPLE, -1, last.shape[-1]).norm(dim=-1)
            places.append(torch.unique(sizes.argmax(1)[sizes.any(1)]))
        queries = torch.cat(places).cpu()
        if not len(queries) == len(torch.unique(queries)) == len(places):
            raise LayoutError(
                f"No one position of {self._name(self.stream[-1])} holds the query. Name the layers up to "
                "the last one before the answer is read."
            )
        return Layout(axis, sizes.shape[1], queries)

    def _watch(self, sample: Arrays) -> tuple[Tensor, Mapping[Site, Tensor]]:
        """The answers and every state. The graph between them starts at the last layer."""
        calls: list[tuple[Site, Tensor]] = []

        def keep(site: Site, hidden: Any) -> Tensor:
            if not isinstance(hidden, Tensor) or not hidden.is_floating_point():
                raise InputError(
                    f"{self._name(site)} must put out a tensor of states, or a tuple led by one."
                )
            calls.append((site, hidden.detach().requires_grad_(site == self.stream[-1])))
            return calls[-1][1].clone()

        with ExitStack() as hooks:
            for site, module in self._watched.items():
                hooks.enter_context(hook_state(module, partial(keep, site)))
            try:
                answers = self._answers(sample.part(slice(None)))
            except (RuntimeError, IndexError) as error:
                _, shots, dimensions = sample.support_x.shape
                raise InputError(
                    f"{self.description['name']} failed on episodes of {shots} points in {dimensions} "
                    f"dimensions: {error}. Name the config that it was trained on."
                ) from error
        ran = [site for site, _ in calls]
        if odd := [site for site in self._watched if ran.count(site) != 1]:
            raise LayoutError(
                f"{self._name(odd[0])} runs {ran.count(odd[0])} times in a forward pass, not once."
            )
        if (order := [site for site in ran if site in self.stream]) != self.stream:
            raise InputError(
                f"Name the layers in the order in which they run: {', '.join(map(self._name, order))}."
            )
        return answers, dict(calls)

    def _name(self, site: Site) -> str:
        return self._names[self._watched[site]]


def _layers(module: nn.Module, names: Sequence[str] | None) -> list[nn.Module]:
    """Without names, its stack of transformer blocks. A `ModuleList` stands for the layers in it."""
    parts = {name: part for name, part in module.named_modules() if name}
    if not names:
        try:
            return find_blocks(module)
        except InputError:
            outer = ", ".join(name for name in parts if name.count(".") < 2)
            raise InputError(f"Name the layers of this {type(module).__name__}. It has: {outer}.") from None
    layers: list[nn.Module] = []
    for name in [names] if isinstance(names, str) else names:
        check_choice("layer", name, parts)
        layers += own if isinstance(own := parts[name], nn.ModuleList) else [own]
    if not layers or len(set(layers)) < len(layers):
        raise InputError("Name at least one layer, and none twice.")
    return layers
