"""Edits in general: a site, a set of positions and a subspace.

A model is run once on its episodes, and its states are kept. An edit then costs only the layers above it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.numeric import Encoded, NumericSubject, as_floats
from routebench_dataset.interpret.subject import Row, Site, States, Subject, Trial, hook_state, skipped
from routebench_dataset.interpret.subspace import Subspace

KEPT_BYTES = 1 << 29  # past this, states are worked out again whenever they are needed


class Edit(NamedTuple):
    """At each of its positions, an episode takes the coordinates that a source has at the same position."""

    site: Site
    positions: str
    subspace: Subspace[Tensor]


class Replay(Trial):
    """A trial of a numeric subject, which can be edited at any position.

    If `quick`, edits take the subject's shortcut. That is for fitting and choosing, and never for scoring.
    """

    def __init__(
        self, subject: NumericSubject, rows: Sequence[Row], further: bool = False, quick: bool = False
    ) -> None:
        super().__init__(subject, rows, further)
        self.encoded, self._subject = cast(Encoded, self._ask), subject
        self._shortcut = self.encoded.shortcut if quick else None
        self._kept: dict[Site, Tensor] = {}

    def states(self, site: Site, episodes: Tensor) -> Tensor:
        """[episodes, length, width], unedited."""
        if not self._can_keep:
            return self._record([site], episodes)[site]
        if site not in self._kept:
            sites = {site, *self._subject.stream} - self._kept.keys()
            parts = [self._record(sites, part) for part in self.encoded.batches()]
            self._kept |= {own: torch.cat([part[own] for part in parts]) for own in sites}
        return self._kept[site][episodes]

    def edited(self, edits: Sequence[Edit], episodes: Tensor, sources: Tensor) -> Tensor:
        """The answers under several edits of one site, from one forward pass, and with their gradients.

        `episodes` and `sources` are [edits, n], and the answers are [edits, n, queries].
        """
        (site,) = {edit.site for edit in edits}
        if not self.encoded.queries[episodes].equal(self.encoded.queries[sources]):
            raise ValueError("A source must have its episode's template, or their positions do not match.")
        patched = []
        for edit, own, source in zip(edits, episodes, sources, strict=True):
            states = self.states(site, own)
            new = edit.subspace.patched(states.float(), self.states(site, source).float()).to(states)
            patched.append(new.where(self.encoded.mask(edit.positions, own)[..., None], states))
        return self._resume(site, torch.cat(patched), episodes.flatten()).view(*episodes.shape, -1)

    @torch.no_grad()
    def answers(self, edit: Edit, sources: Integers) -> Floats:
        """Of every episode, each with its own source."""
        every = torch.from_numpy(sources)
        parts = [self.edited([edit], own[None], every[own][None])[0] for own in self.encoded.batches()]
        return as_floats(torch.cat(parts))

    @torch.no_grad()
    def patch(self, site: Site, states: States) -> Floats:
        if not (self._skipped_below(site) and self._can_keep):
            return super().patch(site, states)
        answers = []
        for own in self.encoded.batches():
            hidden = self.states(site, own)
            places = self.encoded.queries[own][..., None].expand(-1, -1, hidden.shape[-1])
            given = torch.from_numpy(states)[own].to(hidden)
            answers.append(self._resume(site, hidden.scatter(1, places, given), own))
        return as_floats(torch.cat(answers))

    @cached_property
    def _can_keep(self) -> bool:
        first = self._record(self._subject.stream, torch.arange(1))
        return len(self.encoded.queries) * sum(own.nbytes for own in first.values()) <= KEPT_BYTES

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
            raise skipped(min(missed))
        return states

    def _resume(self, site: Site, states: Tensor, episodes: Tensor) -> Tensor:
        if self._shortcut and site.component == "residual":
            return self._shortcut(episodes, states, site.layer)
        with _passing_through(self._skipped_below(site)), hook_state(self._modules[site], lambda _: states):
            return self.encoded.answer(episodes)

    def _skipped_below(self, site: Site) -> list[nn.Module]:
        """The layers whose work is thrown away when all the states at `site` are given."""
        if self._subject.sequential and site.component == "residual":
            return [self._modules[own] for own in self._subject.stream[: site.layer]]
        return []


def quickest_trial(subject: Subject, rows: Sequence[Row], further: bool) -> Trial:
    if isinstance(subject, NumericSubject):
        return Replay(subject, rows, further)
    return Trial(subject, rows, further)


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
