"""The instruments, on networks whose insides are known."""

import pytest

from tests.interpret.planted import LAYERS, WRITTEN_AT, planted_study

READOUTS = ("single", "multi")


def test_probes_find_a_planted_route_where_it_is_written():
    result = planted_study(written=True, used=True)
    route = result["probes"]["route"]
    assert route["peak_auc"] > 0.99
    assert route["earliest_layer"] == WRITTEN_AT
    found = [auc > 0.6 for auc in route["components"]["attention"]["by_layer"]]
    assert found == [layer == WRITTEN_AT for layer in range(1, LAYERS + 1)]
    for control in ("permuted", "template", "episode_id"):
        assert result["probes"][control]["peak_auc"] == pytest.approx(0.5, abs=0.06)
    assert result["untrained"]["route"]["peak_auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("readout", READOUTS)
def test_patching_flips_a_planted_route_and_the_controls_do_not(readout):
    patching = planted_study(written=True, used=True)["patching"]
    assert (patching["layer"], patching["rank"]) == (WRITTEN_AT, 3)
    flips = {name: effects[readout] for name, effects in patching["conditions"].items()}
    assert flips["matched"]["target_flip"] > 99
    assert flips["same_route"]["target_flip"] < 1
    assert flips["same_route"]["retention"] == pytest.approx(100, abs=0.1)
    assert flips["wrong_route"]["non_target_flip"] > 99
    # A random source has the target route in 1 case in 2 where that is ridge, and otherwise in 1 in 6.
    assert flips["random_source"]["target_flip"] == pytest.approx(100 / 3, abs=7)
    assert flips["random_subspace"]["target_flip"] < 35
    assert patching["components"]["attention"]["matched"][readout]["target_flip"] > 99
    assert patching["components"]["last"]["matched"][readout]["target_flip"] < 5  # too late: it has answered


@pytest.mark.parametrize("readout", READOUTS)
def test_steering_crosses_over_halfway(readout):
    steering = planted_study(written=True, used=True)["steering"]
    shifts = {strength: effects[readout]["shift"] for strength, effects in steering["route"].items()}
    assert shifts["-1"] == shifts["0"] == 0
    assert 35 < shifts["0.5"] < 65
    assert shifts["1"] > 99
    assert steering["random"]["1"][readout]["shift"] < 35


@pytest.mark.parametrize("written", [False, True])
def test_edits_find_nothing_where_no_route_is_used(written):
    result = planted_study(written=written, used=False)
    assert result["probes"]["route"]["peak_auc"] == pytest.approx(1 if written else 0.5, abs=0.06)
    for readout in READOUTS:
        assert result["patching"]["conditions"]["matched"][readout]["target_flip"] < 1
        assert abs(result["steering"]["route"]["1"][readout]["shift"]) < 1
        assert result["intervals"]["patching"]["selectivity"][readout]["over_controls"][1] <= 0


def test_margin_subsets_hold_their_share_of_the_episodes():
    subsets = planted_study(written=True, used=True)["patching"]["margin_subsets"]
    assert [effects["matched"]["single"]["eligible"] for effects in subsets.values()] == [
        480,
        360,
        240,
        120,
        120,
    ]
