"""What the last release's user docs show still runs. Additions pass, and removals fail."""

import json
import runpy
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.compatibility.interface import describe_commands, describe_name

RELEASED = json.loads((Path(__file__).parent / "stored-283695d/interface.json").read_text(encoding="utf-8"))
# Changed on purpose. With None, the function can refuse a value that has no effect, or ask for a missing one.
for function, parameter in (("train_lora", "conditions"), ("compare", "untrained")):
    RELEASED["names"][f"routebench_dataset:{function}"]["calls"]["()"][parameter]["default"] = None
# Gradients in half precision can reorder the scores.
OPTIONS = RELEASED["names"]["routebench_dataset.attribution.methods.options:MethodOptions"]
OPTIONS["calls"]["()"]["dtype"]["default"] = "float32"
# What it warned of is now refused.
MODEL = RELEASED["names"]["routebench_dataset.models.base:Model"]
MODEL["members"].remove("rule_warnings")
del MODEL["calls"][".rule_warnings()"]


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_takes_the_arguments_that_it_took(name):
    released = RELEASED["names"][name]
    today = describe_name(name, released["members"])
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


@pytest.mark.parametrize(
    "name",
    [
        *(f"metrics.modules:{name}" for name in ("Routing", "Selectivity", "Attribution")),
        "harness.task:CedarBirch",
    ],
)
def test_published_metric_scripts_and_task_files_find_their_class(name):
    assert isinstance(resolve_name(f"routebench_dataset.{name}"), type)


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["routebench", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("routebench_dataset", run_name="__main__")
    assert "Usage: routebench" in capsys.readouterr().out
