"""Patching and steering at the queries' positions. Every query of an episode is edited in the same pass."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.effects import Effects
from routebench_dataset.interpret.pairs import Pairs
from routebench_dataset.interpret.replay import quickest_trial
from routebench_dataset.interpret.subject import Site, States, Subject
from routebench_dataset.interpret.subspace import Geometry
from routebench_dataset.results.interpret import (
    ControlledPatch,
    PatchEffect,
    PatchReadouts,
    PatchSelectivity,
    SteeringCurve,
)
from routebench_dataset.scoring.routing_split import Mask
from routebench_dataset.statistics import bias_correction

CONTROLS = ("random_source", "same_route", "wrong_route", "random_subspace")
STRENGTHS = (-1.0, 0.0, 0.5, 1.0, 2.0, 4.0)


class Editor:
    """Edits one set of episodes at any of `sites`. `done` hears how many episodes each pass has run."""

    def __init__(
        self,
        subject: Subject,
        pairs: Pairs,
        sites: Mapping[Site, Geometry],
        further: bool,
        rng: np.random.Generator,
        done: Callable[[int], Any],
    ) -> None:
        self._pairs, self._geometry, self._done = pairs, sites, done
        self._trial = quickest_trial(subject, pairs.rows, further)
        self.answers, self._states = self._trial.record(sites)
        done(len(pairs))
        self.effects = Effects(pairs, self.answers)
        self._sources = draw_sources(pairs, rng)
        self._patched: dict[tuple[Site, str], Floats] = {}
        self.conditions = [*self._sources, "random_subspace", "whole_state"]

    def patch(self, site: Site, condition: str) -> Floats:
        """The answers under one of `conditions`. The last two take the matched source."""
        if (site, condition) not in self._patched:
            states, geometry = self._states[site], self._geometry[site]
            sources = states[self._sources.get(condition, self._pairs.partner)]
            subspace = geometry.random if condition == "random_subspace" else geometry.route
            edited = sources if condition == "whole_state" else subspace.patched(states, sources)
            self._patched[site, condition] = self._run(site, edited)
        return self._patched[site, condition]

    def every_condition(self, site: Site) -> dict[str, PatchReadouts[Floats]]:
        return {name: self.effects.of_patch(self.patch(site, name)) for name in self.conditions}

    def controlled(self, site: Site, among: Mask | None = None) -> ControlledPatch[Floats]:
        """The matched patch beside its control, over all episodes or those `among` them."""
        return {
            "matched": self.effects.of_patch(self.patch(site, "matched"), among),
            "same_route": self.effects.of_patch(self.patch(site, "same_route"), among),
        }

    def steer(self, site: Site, geometry: Geometry) -> dict[str, SteeringCurve[Floats]]:
        """By direction and strength. A strength of 1 is the whole step between the two regimes' means."""
        curves: dict[str, SteeringCurve[Floats]] = {}
        for name, step in geometry.directions(self._pairs).items():
            curves[name] = {}
            for strength in STRENGTHS:
                answers = self._run(site, self._states[site] + strength * step) if strength else self.answers
                curves[name][f"{strength:g}"] = self.effects.of_steering(answers)
        return curves

    def _run(self, site: Site, states: States) -> Floats:
        answers = self._trial.patch(site, states)
        self._done(len(self._pairs))
        return answers


def draw_sources(pairs: Pairs, rng: np.random.Generator) -> dict[str, Integers]:
    """Each episode's source under each condition. One that some episode has no source for is left out."""
    pair = np.arange(len(pairs)) // 2
    own, target = pairs.route[:, None], pairs.route[pairs.partner, None]
    allowed = {
        "random_source": True,
        "same_route": pairs.stratum == pairs.stratum[:, None],
        "wrong_route": (pairs.route != own) & (pairs.route != target),
    }
    sources = {"matched": pairs.partner}
    for name, mask in allowed.items():
        candidates = (pair != pair[:, None]) & mask
        if candidates.any(axis=1).all():
            sources[name] = np.array([rng.choice(np.flatnonzero(row)) for row in candidates])
    return sources


def lead(patch: ControlledPatch[Floats], resample: int = 0) -> float:
    """How many more target flips the matched patch gives than the same-route patch, over the readouts."""
    matched, control = patch["matched"], patch["same_route"]
    return float(
        np.nansum([(matched[r]["target_flip"] - control[r]["target_flip"])[resample] for r in matched])
    )


def selectivity(
    matched: PatchEffect[Floats], controls: Iterable[PatchEffect[Floats]]
) -> PatchSelectivity[Floats]:
    """The matched patch against the strongest control, and against the damage that it does."""
    # Of controls that are about as strong, the luckiest wins.
    strongest = np.max([own["target_flip"] for own in controls], axis=0)
    return {
        "over_controls": matched["target_flip"] - np.clip(strongest + bias_correction(strongest), 0, 100),
        "over_damage": matched["target_flip"] - (100 - matched["retention"]),
    }
