"""An option that would change nothing is refused."""

import pytest

from routebench_dataset import InputError, baselines, build, evaluate_episodes
from routebench_dataset.episodes import Settings


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    build("episodes", folder, configs=["pairwise_tiny"], rows=12, seed=3)
    return folder


def test_a_seed_beside_data_must_be_its_own(data):
    with pytest.raises(InputError, match="rows of seed 3"):
        evaluate_episodes(len, config="pairwise_tiny", data=data, seed=4)
    made = evaluate_episodes(len, config="pairwise_tiny", limit=12, seed=3)
    assert evaluate_episodes(len, config="pairwise_tiny", data=data, seed=3) == made


def test_baselines_take_a_seed_beside_data_only_if_one_of_them_draws(data):
    with pytest.raises(InputError, match="seed 4 has no effect"):
        baselines("pairwise_tiny", data, only=["ridge", "global_mixture"], seed=4)
    first, second = (
        baselines("pairwise_tiny", data, only=["noisy_oracle_0.05"], seed=s, resamples=0) for s in (4, 5)
    )
    assert first["baselines"] != second["baselines"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: evaluate_episodes(len, config="shots_tiny", suite=True),
        lambda: evaluate_episodes(len, split="train", extra_queries=True),
        lambda: baselines("four_way_tiny", settings=Settings(contrasts=("sparse_dense",))),
    ],
)
def test_an_option_that_the_rows_leave_no_room_for(call):
    with pytest.raises(InputError, match="no effect"):
        call()
