from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routebench_dataset.episodes import Episodes
from routebench_dataset.episodes.registry import REGIMES
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.training.dense.settings import Mixture, dense_settings


def batches(steps, seed=0, **changes):
    mixture = Mixture(dense_settings("tiny", steps=steps, **changes), seed)
    return [mixture.episodes(step) for step in range(steps)]


def shares(episodes):
    return Counter(zip(episodes.contrast.tolist(), episodes.regime.tolist(), strict=True))


def distinct(episodes):
    return {x.tobytes() for x in episodes.support_x}


@settings(max_examples=15)
@given(st.integers(1, 130))
def test_batches_are_balanced_and_no_episode_comes_twice(size):
    steps = batches(10, batch_size=size)
    for episodes in steps:
        assert len(episodes) == size
        assert set(shares(episodes).values()) <= {size // 10, -(-size // 10)}
    whole = Episodes.join(steps)
    assert list(shares(whole).values()) == [size] * 10
    assert len(distinct(whole)) == 10 * size


def test_a_step_depends_on_its_number_and_the_seed_alone_and_holds_no_test_row():
    late = Mixture(dense_settings("tiny"), 0).episodes(7)
    seen = Episodes.join(batches(8))
    np.testing.assert_array_equal(late.support_y, seen.support_y[-60:])
    assert not distinct(seen) & distinct(Episodes.join(batches(8, seed=1)))
    for split in ("validation", "test"):
        rows = load_episodes("pairwise_tiny", split, limit=300)["support_x"]
        assert not distinct(seen) & {np.array(x).tobytes() for x in rows}


@pytest.mark.parametrize("ablation", ["no_mixed_batches", "family_curriculum"])
def test_the_batching_ablations_change_the_order_and_not_the_mixture(ablation):
    steps = batches(20, ablation=ablation)
    whole = Episodes.join(steps)
    assert list(shares(whole).values()) == [120] * 10
    assert len(distinct(whole)) == 1200
    families = [route for episodes in steps for route in {REGIMES[name].route for name in episodes.regime}]
    if ablation == "no_mixed_batches":
        assert [len(shares(episodes)) for episodes in steps] == [1] * 20
        assert shares(steps[0]) != shares(steps[1])
    else:
        assert families == ["ridge"] * 8 + ["lasso"] * 4 + ["huber"] * 4 + ["knn"] * 4


@pytest.mark.parametrize(
    ("ablation", "counts"),
    [(None, [4, 3]), ("no_format_randomization", [1, 3]), ("no_nuisance_augmentation", [4, 1])],
)
def test_the_surface_ablations_hold_the_layout_or_the_wrapper_still(ablation, counts):
    templates = Episodes.join(batches(5, encoding="tokens", ablation=ablation)).template_id
    assert [len(set(half)) for half in zip(*(name.split(".") for name in templates), strict=True)] == counts


def test_renderings_share_the_episodes_and_shot_counts_take_turns():
    steps = batches(8, encoding="tokens", batch_size=100, renderings=["numeric", "prose"], shots=[8, 32])
    assert [episodes.support_y.shape[1] for episodes in steps] == [8, 32] * 4
    assert np.mean([episodes.template_id == "prose.plain" for episodes in steps]) == pytest.approx(
        0.5, abs=0.06
    )
