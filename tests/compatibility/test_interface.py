"""Every program and command line written for the release still runs. Additions pass, and removals fail."""

import json
import runpy
from pathlib import Path

import pytest

from tests.compatibility.interface import describe_commands, describe_name, public_names

RELEASED = json.loads((Path(__file__).parent / "stored" / "interface.json").read_text(encoding="utf-8"))
# Changed on purpose. The demo teaches a model that needs no download.
RELEASED["names"]["routebench_dataset:demo"]["calls"]["()"]["model"]["default"] = "builtin:pocket"
# None means the same conditions, and lets `train_lora` refuse those that would have no effect.
RELEASED["names"]["routebench_dataset:train_lora"]["calls"]["()"]["conditions"]["default"] = None
for subclassed in ("models.base:Model", "models.scored:ScoredModel"):  # it is now part of `record`
    RELEASED["names"][f"routebench_dataset.{subclassed}"]["members"].remove("taught")


def test_every_name_is_still_exported():
    assert set(RELEASED["names"]) - set(public_names()) == set()


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_takes_the_arguments_that_it_took(name):
    released, today = RELEASED["names"][name], describe_name(name)
    assert set(released["members"]) <= set(today["members"])
    assert set(today["abstract"]) <= set(released["abstract"]), "a user's subclass would lack a method"
    for call, old in released["calls"].items():
        new = today["calls"][call]
        for parameter in old:
            assert parameter in new, f"{call} has lost {parameter}"
            assert old[parameter].items() <= new[parameter].items(), f"{parameter} of {call} has changed"
        for parameter in new.keys() - old.keys():
            assert "default" in new[parameter], f"{call} now requires {parameter}"


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_the_flags_that_it_took(command):
    released, today = RELEASED["commands"][command], describe_commands()[command]
    assert released.keys() <= today.keys()
    for name, new in today.items():
        old = released.get(name, new | {"required": False})
        assert new["required"] <= old["required"], f"{name} is now required"
        assert new["repeats"] >= old["repeats"], f"{name} can no longer be repeated"
        assert new["takes_value"] == old["takes_value"], name
        # Without a default of its own a flag gets the function's, which is pinned with the function.
        if None not in (old["default"], new["default"]):
            assert new["default"] == old["default"], f"the default of {name} has changed"


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["routebench", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("routebench_dataset", run_name="__main__")
    assert "Usage: routebench" in capsys.readouterr().out
