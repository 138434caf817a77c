"""The learned patch: the search for where to edit and at what rank, and its controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.alignment import (
    Edit,
    Extent,
    Fit,
    FittingSet,
    Replay,
    at_random,
    by_descent,
)
from routebench_dataset.interpret.edits import Effects, across_fits, lead, selectivity
from routebench_dataset.interpret.hooks import POSITIONS, HookedRegressor, Site
from routebench_dataset.interpret.pairs import PairSplits, Quads
from routebench_dataset.interpret.results import (
    ControlledPatch,
    Learned,
    LearnedConditions,
    LearnedReadouts,
    LearnedSelectivity,
    StudyScores,
)
from routebench_dataset.progress import progress
from routebench_dataset.scoring.routing_split import Mask
from routebench_dataset.statistics import with_intervals

RANKS, MAP_RANK = (1, 2, 4, 8), 4
WIDTH_PER_RANK = 4  # a subspace that is most of the state would say nothing about where the route is
WIDTH_PER_MAP_RANK = 8  # a larger share of the state starts with more damage than a short fit can undo
MOST_LAYERS = 8
SHORT_FITS_PER_FIT = 5


class HeldOutSet:
    """One model on episodes that fitted nothing."""

    def __init__(self, subject: HookedRegressor, quads: Quads, quick: bool = False) -> None:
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


# The study of the learned patch: in each contrast, one search is run four ways, and its edits are scored.
#
# A patch that is trained towards a solver's answers can put in what was never there. So the search also runs
# on an untrained model, with shuffled labels, and with random subspaces. Each picks the site that suits it.

SEARCHES = ("matched", "untrained", "shuffled", "random_subspace")
CONTROLS = ("same_route", *SEARCHES[1:])
SEARCH_QUERIES = 8  # of an episode's 17, since a shorter sequence is cheaper. Scoring uses them all.


class Patched:
    """The scored episodes under each fit of one search, with one kind of source."""

    def __init__(self, scored: HeldOutSet, found: Found, source: str = "matched") -> None:
        self._effects, self._sources = scored.effects, scored.sources(source)
        self._answers = [scored.answers(edit, source) for edit in found.edits]

    def figures(self, among: Mask | None = None) -> LearnedReadouts[Floats]:
        return across_fits(
            [self._effects.of_learned_patch(own, self._sources, among) for own in self._answers]
        )


def learned_study(
    subject: HookedRegressor, parts: PairSplits, seed: int, fits: int, steps: int
) -> Learned[Floats]:
    twin, sites = subject.untrained(seed), searched_sites(subject.stream)
    contrasts = list(dict.fromkeys(parts.fit.contrast.tolist()))
    result: Learned[Floats] = {
        "fits": fits,
        "steps": steps,
        "per_contrast": {},
        "directions": {},
        "unrelated_source": {},
        "selectivity": {},
        "chosen": {},
        "map": {},
    }
    rngs = np.random.default_rng(seed).spawn(len(contrasts))
    with progress("Learning patches", len(contrasts) * len(SEARCHES) * (len(sites) + 1), " sites") as bar:
        for contrast, rng in zip(contrasts, rngs, strict=True):
            fit, choose = (
                Quads.of(part, contrast, seed, SEARCH_QUERIES) for part in (parts.fit, parts.choose)
            )
            score = Quads.of(parts.scored, contrast, seed)
            found = _searches(subject, twin, fit, choose, fits, steps, rng, bar)
            scored, main = HeldOutSet(subject, score), found["matched"]
            patched = {
                "matched": Patched(scored, main),
                "same_route": Patched(scored, main, "same_route"),
                "untrained": Patched(HeldOutSet(twin, score), found["untrained"]),
                "shuffled": Patched(scored, found["shuffled"]),
                "random_subspace": Patched(scored, found["random_subspace"]),
            }
            conditions, unrelated = _figures(patched), Patched(scored, main, "unrelated").figures()
            result["per_contrast"][contrast], result["unrelated_source"][contrast] = conditions, unrelated
            result["directions"][contrast] = {
                name: _figures(patched, among) for name, among in _directions(score).items()
            }
            result["selectivity"][contrast] = {
                readout: _selectivity(conditions, unrelated, readout) for readout in unrelated
            }
            result["chosen"][contrast] = {
                name: {"layer": own.site.layer, "positions": own.extent.positions, "rank": own.extent.rank}
                for name, own in found.items()
            }
            result["map"][contrast] = _map(main)
    return result


def with_learned(scores: StudyScores, learned: Learned[Floats]) -> StudyScores:
    added = with_intervals({"learned": learned})
    return {**scores, "learned": added["learned"], "intervals": scores["intervals"] | added["intervals"]}


def _searches(
    subject: HookedRegressor,
    twin: HookedRegressor,
    fit: Quads,
    choose: Quads,
    fits: int,
    steps: int,
    rng: np.random.Generator,
    bar: Any,
) -> dict[str, Found]:
    """By the names in `SEARCHES`. The shuffled search fits on false labels, but chooses by the true ones."""
    fitting, choosing = FittingSet(subject, fit), HeldOutSet(subject, choose, quick=True)
    sites = searched_sites(subject.stream)
    positions = POSITIONS if fitting.replay.encoded.support.any() else ("query",)
    search = Search(sites, positions, min(len(fitting.blank(site)) for site in sites), fits, steps)
    searches = {
        "matched": (by_descent(fitting, fit.route, rng), choosing),
        "untrained": (
            by_descent(FittingSet(twin, fit), fit.route, rng),
            HeldOutSet(twin, choose, quick=True),
        ),
        "shuffled": (by_descent(fitting, rng.permutation(fit.route), rng), choosing),
        "random_subspace": (at_random(fitting, rng), choosing),
    }
    return {name: search.run(*searches[name], bar.update) for name in SEARCHES}


def _figures(patched: Mapping[str, Patched], among: Mask | None = None) -> LearnedConditions[Floats]:
    return {name: own.figures(among) for name, own in patched.items()}


def _directions(quads: Quads) -> dict[str, Mask]:
    names = np.char.add(np.char.add(quads.regime, "_to_"), quads.regime[quads.partner])
    return {name: names == name for name in dict.fromkeys(names.tolist())}


def _selectivity(
    conditions: LearnedConditions[Floats], unrelated: LearnedReadouts[Floats], readout: str
) -> LearnedSelectivity[Floats]:
    controls = [conditions[name][readout] for name in CONTROLS]
    return {
        **selectivity(conditions["matched"][readout], controls),
        "unrelated_over_controls": selectivity(unrelated[readout], controls)["over_controls"],
    }


def _map(found: Found) -> dict[str, dict[str, ControlledPatch[Floats]]]:
    cells: dict[str, dict[str, ControlledPatch[Floats]]] = {}
    for (site, extent), patch in found.tried.items():
        cells.setdefault(extent.positions, {})[str(site.layer)] = patch
    return cells
