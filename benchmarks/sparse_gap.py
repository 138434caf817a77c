"""Why no probe reads in builtin:tiny whether an episode is sparse: the signal, the position, or the model?

python -m benchmarks.sparse_gap
"""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from routebench_dataset.episodes import Settings
from routebench_dataset.episodes.features import privileged_statistics
from routebench_dataset.episodes.registry import SOLVERS
from routebench_dataset.episodes.settings import settings_for
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.interpret.backends import HookedDense
from routebench_dataset.interpret.hooks import Replay, Row
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.load import load_model
from routebench_dataset.statistics import Floats

CONFIG, EPISODES, SEED = "pairwise_tiny", 4800, 0
TRAIN, VALIDATION, TEST = slice(3000), slice(3000, 3600), slice(3600, None)
AS_INTERPRET = slice(600)  # as many as `routebench interpret` fits a probe on
PENALTIES = np.logspace(-2, 4, 7)


class Classifier:
    """Tells sparse episodes from dense ones, by logistic regression."""

    def __init__(self, sparse: Floats) -> None:
        self._sparse = sparse

    def show(self, name: str, layers: Sequence[Floats], train: slice = TRAIN) -> None:
        """The AUC of the features that do best on the validation episodes."""
        scores = []
        for features in layers:
            pipeline = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky"))
            scores.append(pipeline.fit(features[train], self._sparse[train]).decision_function(features))
        best = int(
            np.argmax([roc_auc_score(self._sparse[VALIDATION], layer[VALIDATION]) for layer in scores])
        )
        auc = roc_auc_score(self._sparse[TEST], scores[best][TEST])
        print(f"{name:<72} AUC {auc:.3f}{f' at layer {best + 1}' if len(layers) > 1 else ''}", flush=True)


def sizes(weights: Floats) -> Floats:
    """In rising order. A weight's sign and place say nothing about sparsity, and a sum cannot drop them."""
    return np.sort(np.abs(weights), axis=1)


def mean_states(hooked: HookedDense, rows: Sequence[Row]) -> dict[str, list[Floats]]:
    """By positions and then by layer, [episodes, width]."""
    replay, every = Replay(hooked, rows), torch.arange(len(rows))
    states = [replay.states(site, every).double() for site in hooked.stream]
    masks = {name: replay.encoded.mask(name, every)[..., None] for name in ("query", "support")}
    return {name: [((h * at).sum(1) / at.sum(1)).numpy() for h in states] for name, at in masks.items()}


def show_errors(model: DenseRegressor, rows: Sequence[Row]) -> None:
    """Whether the model gains from sparsity, over each episode's extra queries."""
    targets, regimes = (np.array([row[name] for row in rows]) for name in ("extra_targets", "regime"))
    answers = {"builtin:tiny": np.array(model.predict(rows))[:, 1:]}
    for solver in ("ridge", "lasso"):
        answers[solver] = np.array([row["extra_solver_predictions"][solver] for row in rows])
    for name, predictions in answers.items():
        errors = [
            f"{regime} {np.sqrt(np.mean((predictions - targets)[regimes == regime] ** 2)):.3f}"
            for regime in ("sparse", "dense")
        ]
        print(f"RMSE of {name}: {', '.join(errors)}")


def main() -> None:
    changes = Settings(contrasts=("sparse_dense",))
    rows, settings = (
        load_episodes(CONFIG, "test", None, EPISODES, SEED, changes).to_list(),
        settings_for(CONFIG),
    )
    x, y = (np.array([row[name] for row in rows]) for name in ("support_x", "support_y"))
    classifier = Classifier(np.array([row["regime"] == "sparse" for row in rows]))
    axes = np.tile(np.eye(x.shape[2]), (len(x), 1, 1))  # a linear solver's answers to these are its weights
    weights = SOLVERS["ridge"](x.copy(), y.copy(), axes, settings)
    classifier.show("The privileged router's statistics", [privileged_statistics(x, y, settings)])
    classifier.show("Ridge's weights", [weights])
    classifier.show("The sizes of ridge's weights", [sizes(weights)])

    model = load_model("builtin:tiny")
    assert isinstance(model, DenseRegressor)
    for name, network in {"builtin:tiny": model, "untrained": model.untrained(SEED)}.items():
        for positions, layers in mean_states(HookedDense(network), rows).items():
            where = f"{name}, {positions}:"
            classifier.show(f"{where} the state, fitted on few episodes", layers, AS_INTERPRET)
            classifier.show(f"{where} the state", layers)
            read = [
                RidgeCV(PENALTIES).fit(states[TRAIN], weights[TRAIN]).predict(states) for states in layers
            ]
            classifier.show(f"{where} the sizes of the weights read from it", list(map(sizes, read)))
            fits = " ".join(f"{r2_score(weights[TEST], layer[TEST]):.2f}" for layer in read)
            print(f"{where} R² of those weights, by layer: {fits}")
    show_errors(model, rows[TEST])


if __name__ == "__main__":
    main()
