"""The `ambiguous` configs: episodes whose regime is in doubt, with what each regime would predict.

They are ordinary episodes, picked for their log-odds alone and never for their label. So the posterior of a
picked episode is still the generator's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.batch import to_column
from routebench_dataset.episodes.configs import RowGroup
from routebench_dataset.episodes.draw import draw_block
from routebench_dataset.files import json_sha256

LOG_ODDS = np.linspace(-5.5, 5.5, 12)
"""Of each contrast's hundred episodes in a block, those nearest to these are kept."""
DECIMALS = 4
"""Sampling leaves more error than this does."""
_VECTOR = pa.list_(pa.float64())
COLUMNS = {
    "candidates": pa.list_(pa.string()),
    "posterior": _VECTOR,
    "candidate_predictions": _VECTOR,
    "extra_candidate_predictions": pa.list_(_VECTOR),
}


def pick_block(
    groups: Sequence[RowGroup], key: tuple[int, str, str], block: int, queries: int
) -> list[Episodes]:
    """A batch for each contrast, whose two regimes are neighbours in `groups`. The contrasts take turns."""
    from routebench_dataset.episodes.bayes import posterior  # numba takes a while to import

    drawn, contrasts = draw_block(groups, key, block, queries), groups[::2]
    rng = np.random.default_rng(int(json_sha256([*key, "picked", int(block)]), 16))
    picked = []
    for place, group in enumerate(contrasts):
        pool, contrast = Episodes.join(drawn[2 * place : 2 * place + 2]), group.contrast
        numbers = pool.support_x, pool.support_y, pool.query_x[:, :1]
        evidence = posterior(*numbers, contrast.name, contrast.regimes, group.settings, chains=0).log_evidence
        log_odds, chosen = evidence[:, 0] - evidence[:, 1], []
        for wanted in rng.permutation(LOG_ODDS):
            chosen.append(np.abs(log_odds - wanted).argmin())
            log_odds[chosen[-1]] = np.inf
        index = (block * len(LOG_ODDS) + np.arange(len(LOG_ODDS))) * len(contrasts) + place
        picked.append(replace(pool[np.array(chosen)], index=index))
    return picked


def posterior_columns(episodes: Episodes, group: RowGroup) -> dict[str, object]:
    """The values of `COLUMNS`. Each has an entry for either of the contrast's regimes."""
    from routebench_dataset.episodes.bayes import posterior

    contrast, numbers = group.contrast, (episodes.support_x, episodes.support_y, episodes.query_x)
    found = posterior(*numbers, contrast.name, contrast.regimes, group.settings, hopeless=np.inf)
    predictions = found.predictions.round(DECIMALS) + 0.0
    return {
        "candidates": [list(contrast.regimes)] * len(episodes),
        "posterior": to_column(found.probabilities.round(DECIMALS + 2)),
        "candidate_predictions": to_column(predictions[:, :, 0]),
        "extra_candidate_predictions": to_column(predictions[:, :, 1:]),
    }
