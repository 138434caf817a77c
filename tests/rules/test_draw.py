from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routebench_dataset.rules import default_rules
from routebench_dataset.rules.draw import draw_rules, fair_splits
from routebench_dataset.rules.guarantees import find_faults
from routebench_dataset.rules.read import BUILT_IN_FILE, read_toml_entries

ENTRIES = read_toml_entries(BUILT_IN_FILE)
seeds = st.integers(0, 2**40)


def test_the_built_in_file():
    categories = default_rules().categories
    assert len(categories) == 100
    assert {len(nouns) for c in categories for nouns in (c.train_nouns, c.eval_nouns)} <= {2, 3}
    # Only marked twins share their properties.
    assert sum(c.twin_id is not None for c in categories) == 2 * sum(bool(e.twin_of) for e in ENTRIES)


@settings(max_examples=10)
@given(seeds)
def test_every_seed_meets_every_guarantee(seed):
    assert find_faults(draw_rules(ENTRIES, seed)) == []


def test_rules_are_spread_evenly_and_change_with_the_seed():
    draws = [[(c.deciding, c.cedar_when) for c in draw_rules(ENTRIES, seed).categories] for seed in range(16)]
    counts = Counter(rule for draw in draws for rule in draw)
    assert len(counts) == 8
    assert all(150 < count < 250 for count in counts.values())
    assert len(set(map(tuple, draws))) == 16


def test_a_draw_does_not_depend_on_the_other_categories():
    alone, among = draw_rules(ENTRIES[5:6]).categories[0], default_rules().categories[5]
    assert replace(alone, index=5) == among


@given(seeds, st.permutations(range(4)), st.booleans())
def test_twins_differ_whatever_the_order_of_their_properties(seed, order, fixed):
    first = ENTRIES[0]
    properties = tuple(first.properties[k] for k in order)
    twin = replace(ENTRIES[1], properties=properties, twin_of=first.id, rule=(0, True) if fixed else None)
    one, other = draw_rules([first, twin], seed).categories
    assert one.condition(0) != other.condition(0)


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
