from itertools import combinations

import numpy as np
import pytest

from routebench_dataset.rules.draw import fair_splits

BITS = np.array([[case >> k & 1 for k in range(4)] for case in range(16)])
DISTANCE = (BITS[:, None] != BITS).sum(axis=2)


@pytest.mark.parametrize("deciding", [0, 3])
def test_fair_splits_are_exactly_those_that_a_separate_search_finds(deciding):
    labels, sound, fair = BITS[:, deciding], 0, set()
    for trained in map(list, combinations(range(16), 8)):
        if labels[trained].sum() != 4:
            continue
        unseen = [case for case in range(16) if case not in trained]
        agreement = (BITS[trained] == labels[trained, None]).sum(axis=0)
        flipped = {a ^ b for a, b in combinations(unseen, 2)}
        if np.isin(agreement, (0, 8)).sum() > 1 or not flipped >= {1, 2, 4, 8}:
            continue
        sound += 1
        distance = DISTANCE[np.ix_(unseen, trained)]
        nearest = distance == distance.min(axis=1, keepdims=True)
        votes = (nearest * np.where(labels[unseen, None] == labels[trained], 1, -1)).sum(axis=1)
        if (np.sign(votes).mean() + 1) / 2 <= 0.75:
            fair.add(tuple(trained))
    assert (sound, len(fair)) == (4144, 360)
    assert sorted(fair_splits(deciding)) == sorted(fair)
