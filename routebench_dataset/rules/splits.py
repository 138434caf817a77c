"""Which eight of the sixteen assignments are trained.

Most splits let a look-up table pass for a rule: the nearest trained case usually has the right label. We draw
only from those on which it clearly fails.
"""

from collections.abc import Collection
from functools import cache
from itertools import combinations, product

from routebench_dataset.rules.category import ASSIGNMENTS, PROPERTIES, holds

MAX_LOOKUP_ACCURACY = 0.75


def held_out(trained: Collection[int]) -> tuple[int, ...]:
    return tuple(assignment for assignment in ASSIGNMENTS if assignment not in trained)


def fitting_properties(trained: Collection[int], deciding: int) -> list[int]:
    """The properties that would explain every trained label, in either direction."""
    return [k for k in range(PROPERTIES) if len({holds(a, k) == holds(a, deciding) for a in trained}) == 1]


def has_every_flip(assignments: Collection[int]) -> bool:
    """Whether each property has a pair of assignments that differ in it alone."""
    return all(any(a ^ (1 << k) in assignments for a in assignments) for k in range(PROPERTIES))


def lookup_accuracy(trained: Collection[int], deciding: int) -> float:
    """What a vote of the nearest trained cases scores on the held-out ones. A tied vote counts half."""
    scores = []
    for assignment in held_out(trained):
        distances = {case: (case ^ assignment).bit_count() for case in trained}
        least = min(distances.values())
        lead = sum(
            -1 if holds(case ^ assignment, deciding) else 1 for case in trained if distances[case] == least
        )
        scores.append(0.5 if lead == 0 else float(lead > 0))
    return sum(scores) / len(scores)


@cache
def fair_splits(deciding: int) -> list[tuple[int, ...]]:
    """Every set of trained assignments that meets the guarantees."""
    if deciding:  # rotating the bits keeps every guarantee, and saves three more searches
        return [tuple(sorted(_rotate(a, deciding) for a in split)) for split in fair_splits(0)]
    balanced = product(combinations(ASSIGNMENTS[::2], 4), combinations(ASSIGNMENTS[1::2], 4))
    return [
        trained
        for trained in (tuple(sorted(absent + present)) for absent, present in balanced)
        if fitting_properties(trained, 0) == [0]
        and has_every_flip(held_out(trained))
        and lookup_accuracy(trained, 0) <= MAX_LOOKUP_ACCURACY
    ]


def _rotate(assignment: int, steps: int) -> int:
    return (assignment << steps | assignment >> (PROPERTIES - steps)) % len(ASSIGNMENTS)
