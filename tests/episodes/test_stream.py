from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.episodes import Stream, parse_prompt
from routebench_dataset.errors import InputError

WHOLE = Stream("pairwise_tiny").take(0, 1000)


@given(start=st.integers(0, 600), rows=st.integers(6, 400))
def test_any_run_of_rows_is_the_same_episodes_and_balanced(start, rows):
    part = Stream("pairwise_tiny").take(start, rows)
    np.testing.assert_array_equal(part.support_y, WHOLE.support_y[start : start + rows])
    counts = Counter(part.regime)
    assert len(counts) == 6
    assert max(counts.values()) - min(counts.values()) <= 1


def test_ranks_share_out_each_step_and_resume_on_the_same_episodes():
    ranks = [Stream("pairwise_tiny").batches(36, step=4, rank=rank, world_size=3) for rank in range(3)]
    seen = np.concatenate([next(rank).support_y for _ in range(2) for rank in ranks])
    np.testing.assert_array_equal(seen, WHOLE.support_y[4 * 108 : 6 * 108])


@pytest.mark.parametrize("workers", [0, 2])
def test_no_two_ranks_or_workers_get_the_same_row(workers):
    from torch.utils.data import DataLoader

    stream, rows = Stream("pairwise_tiny"), []
    for rank in range(2):
        for batch in islice(DataLoader(stream.dataset(rank=rank, world_size=2), 12, num_workers=workers), 30):
            assert set(Counter(batch["regime"]).values()) == {2}
            rows += zip(batch["id"], batch["prompt"], strict=True)
    assert len({name for name, _ in rows}) == len({prompt for _, prompt in rows}) == 720
    name, prompt = rows[-1]
    assert parse_prompt(prompt)[1].tolist() == stream.take(int(name.split("/")[-1]), 1).support_y[0].tolist()


def test_the_mix_can_be_narrowed():
    prose = Stream("pairwise_tiny", templates=["prose.plain"]).take(0, 1000)
    assert set(prose.template_id) == {"prose.plain"}
    np.testing.assert_array_equal(prose.support_y, WHOLE.support_y)
    assert set(Stream("pairwise_tiny", regimes=["local"]).take(0, 9).regime) == {"local"}


@pytest.mark.parametrize(
    "call",
    [
        lambda: Stream("nuisance"),
        lambda: Stream(seed=-1),
        lambda: Stream(templates=[]),
        lambda: Stream("four_way", regimes=["clean"]),
        lambda: Stream().take(0, 0),
        lambda: Stream().batches(6, rank=2, world_size=2),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(InputError):
        call()
