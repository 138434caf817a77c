"""Running the solver bank."""

import numpy as np

from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.registry import SOLVERS, check_registered
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.errors import InputError


def solve(support_x: Floats, support_y: Floats, query_x: Floats, settings: Settings) -> dict[str, Floats]:
    """Run the solver bank on a batch.

    Args:
        support_x: [episodes, shots, dimensions].
        support_y: [episodes, shots].
        query_x: [episodes, queries, dimensions].
        settings: The solvers and their penalties. `settings_for(config)` gives those of a config's rows.

    Returns:
        Each solver's answers, [episodes, queries], by its name.

    Raises:
        InputError: The arrays disagree in shape or are not finite, a solver is unknown, or it returns
            anything but one finite number a query.
    """
    check_registered((), settings.solvers)
    arrays = [np.asarray(array, dtype=np.float64) for array in (support_x, support_y, query_x)]
    x, y, queries = arrays
    # The kernels check no bounds.
    if x.ndim != 3 or y.shape != x.shape[:2] or queries.ndim != 3 or queries.shape[::2] != x.shape[::2]:
        raise InputError(
            "The solvers need [episodes, shots, dimensions], [episodes, shots] and "
            f"[episodes, queries, dimensions], not {x.shape}, {y.shape} and {queries.shape}."
        )
    if x.shape[1] < settings.neighbours:
        raise InputError(f"{x.shape[1]} shots are too few for {settings.neighbours} neighbours.")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("The solvers need finite numbers.")

    answers = {}
    for name in settings.solvers:
        # Copies, so that a user's solver that works in place cannot change the episodes.
        answer = np.asarray(SOLVERS[name](x.copy(), y.copy(), queries.copy(), settings), dtype=np.float64)
        if answer.shape != queries.shape[:2] or not np.isfinite(answer).all():
            raise InputError(
                f"Solver {name} must return finite numbers of shape {queries.shape[:2]}, one for each query. "
                f"It returned shape {answer.shape}, with {np.sum(~np.isfinite(answer))} not finite."
            )
        answers[name] = answer
    return answers
