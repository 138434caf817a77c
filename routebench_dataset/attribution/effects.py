"""Are a category's own documents the ones that cause its answers? Retraining without each category tells."""

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.results.retrain import CategoryEffects, Effect
from routebench_dataset.scoring.lds import GroundTruth
from routebench_dataset.statistics import effect_interval


def category_effects(run: StoredRun, truth: GroundTruth) -> CategoryEffects:
    """From the retrainings of `without_each_category`. A category that the run never read does not count."""
    left_out = np.array([run.documents[int(mask.argmin())]["category_id"] for mask in truth.masks[1:]])
    asked = np.array([query["category_id"] for query in run.queries])
    taught = np.isin(asked, left_out)
    asked, log_odds = asked[taught], truth.log_odds[..., taught].astype(float)
    whole, without = log_odds[:1], log_odds[1:]

    # Each of these is categories left out × queries.
    change = (without - whole).mean(axis=1)
    properties = {category.id: frozenset(category.properties) for category in run.taught.rules.categories}
    own = left_out[:, None] == asked
    alike = np.array([[properties[one] == properties[other] for other in asked] for one in left_out])

    def effect(chosen: NDArray[np.bool_]) -> Effect:
        columns = [asked == name for name in left_out if chosen[:, asked == name].any()]
        changes = [float(change[chosen & column].mean()) for column in columns]
        return {
            "accuracy": float((without > 0).mean(axis=1)[chosen].mean()),
            "log_odds": float(without.mean(axis=1)[chosen].mean()),
            "change": float(np.mean(changes)),
            "change_interval": effect_interval(changes),
        }

    return {
        "accuracy": float((whole > 0).mean()),
        "log_odds": float(whole.mean()),
        "without_own": effect(own),
        "without_alike": effect(alike & ~own) if (alike & ~own).any() else None,
        "without_other": effect(~alike) if not alike.all() else None,
        "own_matters_most": float((left_out[change.argmin(axis=0)] == asked).mean()),
    }
