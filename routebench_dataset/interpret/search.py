"""The search for a learned patch: where to edit, and at what rank. Every control goes through it too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.alignment import Extent, Fit
from routebench_dataset.interpret.edits import lead
from routebench_dataset.interpret.effects import Effects
from routebench_dataset.interpret.numeric import NumericSubject
from routebench_dataset.interpret.pairs import Quads
from routebench_dataset.interpret.replay import Edit, Replay
from routebench_dataset.interpret.subject import Site
from routebench_dataset.results.interpret import ControlledPatch

RANKS, MAP_RANK = (1, 2, 4, 8), 4
WIDTH_PER_RANK = 4  # a subspace that is most of the state would say nothing about where the route is
WIDTH_PER_MAP_RANK = 8  # a larger share of the state starts with more damage than a short fit can undo
MOST_LAYERS = 8
SHORT_FITS_PER_FIT = 5


class HeldOutSet:
    """One model on episodes that fitted nothing."""

    def __init__(self, subject: NumericSubject, quads: Quads, quick: bool = False) -> None:
        self.quads, self._replay = quads, Replay(subject, quads.rows, further=True, quick=quick)
        self.effects = Effects(quads, self._replay.record(())[0])

    def sources(self, name: str) -> Integers:
        return np.arange(len(self.quads)) ^ Quads.SOURCES[name]

    def answers(self, edit: Edit, source: str) -> Floats:
        return self._replay.answers(edit, self.sources(source))

    def controlled(self, edit: Edit) -> ControlledPatch[Floats]:
        return {
            "matched": self.effects.of_patch(self.answers(edit, "matched")),
            "same_route": self.effects.of_patch(self.answers(edit, "same_route")),
        }


class Found(NamedTuple):
    site: Site
    extent: Extent
    edits: list[Edit]
    """The full fits."""
    tried: dict[tuple[Site, Extent], ControlledPatch[Floats]]
    """The short fits at every layer and set of positions, on the choosing episodes."""


@dataclass(frozen=True)
class Search:
    """Short fits choose the layer and the positions, and then the rank. Full fits are made there afresh."""

    sites: Sequence[Site]
    positions: Sequence[str]
    width: int
    fits: int
    steps: int

    def run(self, fit: Fit, choosing: HeldOutSet, done: Callable[[], Any]) -> Found:
        """`done` is called after each site, and at the end."""
        patches: dict[tuple[Site, Extent], ControlledPatch[Floats]] = {}

        def try_out(site: Site, extents: Sequence[Extent]) -> None:
            edits = fit(site, extents, self.steps // SHORT_FITS_PER_FIT) if extents else []
            for extent, edit in zip(extents, edits, strict=True):
                patches[site, extent] = choosing.controlled(edit)

        def best() -> tuple[Site, Extent]:
            """Of equals, the lowest rank."""
            return max(patches, key=lambda place: (lead(patches[place]), -place[1].rank))

        ranks = self._ranks(WIDTH_PER_RANK)
        first_rank = min(MAP_RANK, self._ranks(WIDTH_PER_MAP_RANK)[-1])
        for site in self.sites:
            try_out(site, [Extent(positions, first_rank) for positions in self.positions])
            done()
        tried, (site, extent) = dict(patches), best()
        try_out(site, [Extent(extent.positions, rank) for rank in ranks if rank != first_rank])
        site, extent = best()
        edits = fit(site, [extent] * self.fits, self.steps)
        done()
        return Found(site, extent, edits, tried)

    def _ranks(self, width_per_rank: int) -> list[int]:
        return [rank for rank in RANKS if rank <= max(1, self.width // width_per_rank)]


def searched_sites(stream: Sequence[Site]) -> list[Site]:
    """Every layer, or `MOST_LAYERS` of them at even distances."""
    places = np.linspace(0, len(stream) - 1, min(len(stream), MOST_LAYERS))
    return [stream[round(place)] for place in places]
