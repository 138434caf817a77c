"""What `builtin:small`'s gates do to an outlier and to an unused column, layer by layer.

python -m benchmarks.small_gates

It writes two charts to docs/figures. An untrained model's gates are the same for every row and column.
"""

from pathlib import Path

import numpy as np
import torch

from routebench_dataset.charts import Chart, Series
from routebench_dataset.episodes import Settings, regimes
from routebench_dataset.episodes.registry import CONTRASTS, REGIMES
from routebench_dataset.models.dense import find_dense
from routebench_dataset.statistics import Floats, Mask, effect_interval
from routebench_dataset.tables import Number

EPISODES, SETTINGS = 400, Settings()
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def draw(contrast: str, regime: str) -> tuple[Floats, Mask, Mask]:
    """The log10 gates, [episodes, layers, heads, keys], which rows are outliers, and which columns unused."""
    rng, shots = np.random.default_rng(0), SETTINGS.shots
    inputs = CONTRASTS[contrast].inputs(rng, EPISODES, shots + 1, SETTINGS)
    signal, noise = REGIMES[regime].rule(rng, inputs, SETTINGS)
    y = signal[:, :shots] + noise
    y /= np.sqrt(np.mean(y**2, axis=1, keepdims=True))
    rows = [
        {"support_x": x[:-1], "support_y": one, "query_x": x[-1]} for x, one in zip(inputs.x, y, strict=True)
    ]
    model, gates = find_dense("builtin:small"), []
    assert model is not None
    for layer in model.backbone.layers:
        layer.attention.least_squares.register_forward_pre_hook(
            lambda heads, given: gates.append(heads.gates(given[0][:, :-1]))
        )
    model.answer(model.encode(rows))
    unused = np.abs(np.matvec(np.linalg.pinv(inputs.x), signal)) < 1e-6
    return (
        torch.stack(gates, 1).log10().double().numpy(),
        np.abs(noise) > 0.8 * regimes.OUTLIER_SIZES[0],
        unused,
    )


def chart(name: str, title: str, label: str, gates: Floats, chosen: Mask) -> Chart:
    """The gate of the `chosen` against the others' in the same episode."""
    some = chosen.any(axis=1)
    gates, mask = gates[some], chosen[some, None, None]
    ratios = np.mean(gates, axis=3, where=mask) - np.mean(gates, axis=3, where=~mask)
    series = [
        Series(
            f"Head {head + 1}",
            [
                (k, Number(one.mean(), 2, effect_interval(one)))
                for k, one in enumerate(ratios[:, :, head].T, 1)
            ],
        )
        for head in range(ratios.shape[2])
    ]
    return Chart(name, title, "Layer", label, series, level=0)


if __name__ == "__main__":
    (heavy, outliers, _), (sparse, _, unused) = (
        draw("clean_heavy", "heavy_tail"),
        draw("sparse_dense", "sparse"),
    )
    rows, columns = heavy[..., : SETTINGS.shots], sparse[..., SETTINGS.shots :]
    for one in (
        chart(
            "small-outlier", "The weight of an outlier", "log10 of its ratio to other rows'", rows, outliers
        ),
        chart(
            "small-column",
            "The penalty on an unused column",
            "log10 of its ratio to used ones'",
            columns,
            unused,
        ),
    ):
        (FIGURES / f"{one.name}.svg").write_text(one.svg(), encoding="utf-8")
        print(one.description())
