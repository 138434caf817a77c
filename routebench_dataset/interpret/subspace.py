"""The route subspace: the span of the differences between the regimes' mean states, within each contrast.

The projection onto it is orthogonal once the states are whitened, as in LEACE (Belrose et al., 2023). A plain
projection would also carry over whatever else varies much along those directions, the answer above all.
"""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from scipy.linalg import orth
from sklearn.covariance import ledoit_wolf
from torch import Tensor

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.interpret.pairs import Pairs
from routebench_dataset.interpret.subject import States

Array = TypeVar("Array", States, Tensor)

FLOOR = 1e-6  # of the largest variance, so that a direction which never varies is not blown up


@dataclass(frozen=True)
class Subspace(Generic[Array]):
    read: Array  # [width, rank]: from a state to its coordinates
    write: Array  # [rank, width]: from coordinates back to a state

    def patched(self, states: Array, sources: Array) -> Array:
        """`states`, with the coordinates of `sources`."""
        patched: Array = (sources - states) @ self.read @ self.write
        patched += states
        return patched


@dataclass(frozen=True)
class Geometry:
    """What the fitting episodes show about one site."""

    means: dict[str, Floats]  # by stratum
    route: Subspace[States]
    random: Subspace[States]  # of the same rank

    @classmethod
    def fit(cls, pairs: Pairs, states: States, rng: np.random.Generator) -> Self:
        x = states[:, 0].astype(np.float64)
        means = _adjusted_means(pairs, x)
        differences = []
        for contrast in np.unique(pairs.contrast):
            first, *others = np.unique(pairs.stratum[pairs.contrast == contrast])
            differences += [means[other] - means[first] for other in others]
        variances, axes = np.linalg.eigh(ledoit_wolf(x)[0])
        spread = np.sqrt(variances.clip(min=FLOOR * variances.max() or 1))
        whiten, colour = axes / spread, (axes * spread).T
        whitened = np.array(differences) @ whiten
        # At a site that never varies, the differences are rounding error.
        basis = orth(whitened[np.linalg.norm(whitened, axis=1) > FLOOR].T)
        random = np.linalg.qr(rng.standard_normal(basis.shape)).Q

        def spanned_by(own: Floats) -> Subspace[States]:
            return Subspace((whiten @ own).astype(np.float32), (own.T @ colour).astype(np.float32))

        return cls(means, spanned_by(basis), spanned_by(random))

    def directions(self, pairs: Pairs) -> dict[str, States]:
        """For each episode, the step from its regime's mean to its partner's, and a random one as long."""
        own = np.array([self.means[name] for name in pairs.stratum.tolist()])
        steps = (own[pairs.partner] - own)[:, None]
        random = steps @ self.route.read @ self.random.write
        return {"route": steps.astype(np.float32), "random": random.astype(np.float32)}


def _adjusted_means(pairs: Pairs, x: Floats) -> dict[str, Floats]:
    """Each regime's mean state, with the target, the solvers' answers and the support's slopes held fixed.

    Two samples differ in those by chance, and by more than two solvers do. Left in, that difference would
    become part of the route direction, and every patch would move the answer.
    """
    names = np.unique(pairs.stratum)
    slopes = [np.array(row["support_y"]) @ np.array(row["support_x"]) for row in pairs.rows]
    held = np.column_stack([pairs.target, pairs.bank[:, 0], slopes])
    design = np.column_stack([pairs.stratum[:, None] == names, held - held.mean(axis=0)])
    return dict(zip(names.tolist(), np.linalg.lstsq(design, x)[0], strict=False))
