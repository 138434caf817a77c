"""The study of the learned patch: in each contrast, one search is run four ways, and its edits are scored.

A patch that is trained towards a solver's answers can put in what was never there. So the search also runs
on an untrained model, with shuffled labels, and with random subspaces. Each picks the site that suits it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.interpret.alignment import FittingSet, at_random, by_descent
from routebench_dataset.interpret.edits import selectivity
from routebench_dataset.interpret.fits import across_fits
from routebench_dataset.interpret.numeric import POSITIONS, NumericSubject
from routebench_dataset.interpret.pairs import PairSplits, Quads
from routebench_dataset.interpret.search import Found, HeldOutSet, Search, searched_sites
from routebench_dataset.progress import progress
from routebench_dataset.results.interpret import (
    ControlledPatch,
    Learned,
    LearnedConditions,
    LearnedReadouts,
    LearnedSelectivity,
    StudyScores,
)
from routebench_dataset.scoring.routing_split import Mask
from routebench_dataset.statistics import with_intervals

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
    subject: NumericSubject, parts: PairSplits, seed: int, fits: int, steps: int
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
    subject: NumericSubject,
    twin: NumericSubject,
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
