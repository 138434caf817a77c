"""What an edit did to the routes and the answers. Each figure is an array: the sample, then each resample.

An episode's target is its partner's oracle route. It is eligible if the unedited model gives it another.
"""

import numpy as np

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.pairs import Pairs
from routebench_dataset.results.interpret import AnswerQuality, LearnedReadouts, PatchReadouts, SteeringEffect
from routebench_dataset.scoring.routing_answers import NO_ROUTE, nearest_solver
from routebench_dataset.scoring.routing_cells import mean_of_defined
from routebench_dataset.scoring.routing_split import Mask
from routebench_dataset.statistics import MIN_ROWS, calibrated, ratio, resampled_if

READOUTS = {"single": slice(0, 1), "multi": slice(1, None)}


class Effects:
    """Compares edited answers, [episodes, queries], with the unedited ones."""

    def __init__(self, pairs: Pairs, before: Floats) -> None:
        self._pairs, self._before = pairs, before
        self._target = pairs.route[pairs.partner]
        self.readouts = list(READOUTS)[: 1 + (before.shape[1] > 1)]

    def of_patch(self, after: Floats, among: Mask | None = None) -> PatchReadouts[Floats]:
        """Under each readout, the flips and the answers' quality over the eligible episodes."""
        figures: PatchReadouts[Floats] = {}
        for readout in self.readouts:
            old, new = self._routes(self._before, readout), self._routes(after, readout)
            eligible = self._eligible(readout, among)
            figures[readout] = {
                "eligible": int(eligible.sum()),
                "unparseable": int(np.sum(eligible & (new == NO_ROUTE))),
                "target_flip": self._percent(new == self._target, eligible),
                "non_target_flip": self._percent(
                    (new != self._target) & (new != old) & (new != NO_ROUTE), eligible
                ),
                **self._quality(after, eligible),
            }
        return figures

    def of_learned_patch(
        self, after: Floats, sources: Integers, among: Mask | None = None
    ) -> LearnedReadouts[Floats]:
        """Also how near the answers came to the target solver's, and how many became their source's."""
        wanted = self._pairs.bank[np.arange(len(after)), :, self._target]
        figures: LearnedReadouts[Floats] = {}
        for readout, effect in self.of_patch(after, among).items():
            eligible = self._eligible(readout, among)
            old, new, to_source = (
                np.linalg.norm(difference[:, READOUTS[readout]], axis=1)
                for difference in (self._before - wanted, after - wanted, after - self._before[sources])
            )
            sums = self._pairs.bootstrap.sums(np.flatnonzero(eligible), np.column_stack([old, new])[eligible])
            figures[readout] = {
                **effect,
                "distance_closed": resampled_if(
                    effect["eligible"] >= MIN_ROWS,
                    100 * (1 - calibrated(ratio(sums[:, 1], sums[:, 0])).clip(min=0)),
                ),
                "source_answer": self._percent(to_source < new, eligible),
            }
        return figures

    def of_steering(self, after: Floats) -> dict[str, SteeringEffect[Floats]]:
        """Over every answered episode, so that those which leave the target count too."""
        figures: dict[str, SteeringEffect[Floats]] = {}
        for readout in self.readouts:
            old, new = self._routes(self._before, readout), self._routes(after, readout)
            answered = old != NO_ROUTE
            share = self._percent(new == self._target, answered)
            shift = share - self._percent(old == self._target, answered)
            figures[readout] = {"target_share": share, "shift": shift, **self._quality(after, answered)}
        return figures

    def _eligible(self, readout: str, among: Mask | None) -> Mask:
        old = self._routes(self._before, readout)
        eligible: Mask = (old != self._target) & (old != NO_ROUTE)
        return eligible if among is None else eligible & among

    def _routes(self, answers: Floats, readout: str) -> Integers:
        return nearest_solver(answers[:, READOUTS[readout]], self._pairs.bank[:, READOUTS[readout]])

    def _percent(self, events: Mask, among: Mask) -> Floats:
        return 100 * self._pairs.bootstrap.rate(np.flatnonzero(among), events[among])

    def _quality(self, after: Floats, among: Mask) -> AnswerQuality[Floats]:
        """NRMSE on the prompt's query, by regime and then averaged. A model at 1 has nothing to retain."""
        pairs, regimes = self._pairs, []
        squared = (np.column_stack([self._before[:, 0], after[:, 0]]) - pairs.target[:, None]) ** 2
        names = np.unique(pairs.stratum[among] if among.any() else pairs.stratum)
        for name in names:
            rows = np.flatnonzero(pairs.stratum == name)
            target, counted = pairs.target[rows], among[rows]
            # As in the routing metric, an answer that is not a number is charged the regime's worst error.
            worst = np.nanmax(np.column_stack([squared[rows], target**2]))
            errors = np.nan_to_num(squared[rows], nan=worst) * counted[:, None]
            sums = pairs.bootstrap.sums(
                rows, np.column_stack([np.ones(len(rows)), target, target**2, counted, errors])
            )
            count, total, squares, eligible = sums[:, :4].T
            variance = ratio(squares, count) - ratio(total, count) ** 2
            slip = np.array([0, np.mean((pairs.bank[rows, 0] - target[:, None]) ** 2, axis=0).max()])
            nrmse = pairs.bootstrap.nrmse(sums[:, 4:], eligible * variance, errors, target, len(names), slip)
            regimes.append(np.where(eligible[:, None] > 0, nrmse, np.nan))
        old, new = resampled_if(bool(among.sum() >= MIN_ROWS), mean_of_defined(regimes)).T
        return {"retention": calibrated(100 * ratio(1 - new, 1 - old)), "delta_nrmse": calibrated(new - old)}
