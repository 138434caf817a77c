from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.rules import QUEUES, default_rules, wording
from routebench_dataset.training.pocket.text import MIXTURE, Writer


@pytest.mark.parametrize("write", [Writer.case, Writer.stated, Writer.log])
@given(seed=st.integers(), detail=st.floats(0, 1))
def test_every_case_follows_its_passages_rule(write, seed, detail):
    passage = write(Writer(Random(seed), detail))
    cases = [line for line in passage.text.split("\n") if wording.OUTCOME in line]
    assert cases
    for case in cases:
        queue = QUEUES.index(case.removesuffix(".").rpartition(" ")[2])
        assert f" {passage.rule.condition(queue)}" in case
        assert f" {passage.rule.condition(1 - queue)}" not in case


def test_the_rules_agree_with_those_of_our_seeds_only_by_chance():
    writer = Writer(Random(0))
    drawn = [write(writer).rule for write in MIXTURE if write is not Writer.unruled for _ in range(800)]
    assert len(Counter((rule.deciding, rule.cedar_when) for rule in drawn)) == 8
    for seed in range(5):
        ours = default_rules(seed).categories
        same = [
            (r.deciding, r.cedar_when) == (ours[r.index].deciding, ours[r.index].cedar_when) for r in drawn
        ]
        assert sum(same) / len(same) == pytest.approx(1 / 8, abs=0.02)
