"""The closing list: that its commands can be pasted, and that it shrinks as they are run."""

import shlex

from typer.main import get_command

from routebench_dataset.cli.app import app
from routebench_dataset.report.page import build_report
from routebench_dataset.report.wording import contents
from routebench_dataset.sweeps.recipes import read_recipe
from tests.interpret.planted import planted_learning, planted_study
from tests.report.stored import dense, evaluated, routing, store

COMMAND_LINE = get_command(app)


def commands(report):
    return [command for task in report.not_run for command in task.commands]


def parsed(line):
    """The options that the command line makes of it. An unknown command or flag raises."""
    program, *words = shlex.split(line.partition(" > ")[0])
    command = COMMAND_LINE
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context(program, words).params


def test_every_command_parses_and_names_runs_that_its_recipe_has():
    for line in (line for task in contents()["tasks"].values() for line in task["commands"]):
        options = parsed(line)
        assert options["as_json"] == (" > " in line)
        if line.startswith("routebench sweep"):
            assert set(options["only"] or ()) <= {run.name for run in read_recipe(options["recipe"]).runs()}


def test_every_empty_section_that_is_missed_has_a_task():
    needs = {own["needs"] for own in contents()["sections"].values() if "needs" in own}
    assert needs == contents()["tasks"].keys() - {"sweep"}


def test_what_has_been_run_is_not_listed_and_no_file_is_overwritten(tmp_path):
    before = commands(build_report(tmp_path))
    store(tmp_path, "prose.json", evaluated("m", routing(0.05, "four_way")))
    after = commands(build_report(tmp_path))
    assert len(set(before)) == len(before)
    assert [any("four_way" in line for line in own) for own in (before, after)] == [True, False]
    assert [line[-14:] for line in after if "prose" in line] == ["> prose-2.json"]


def test_a_run_is_studied_under_its_own_folder_whatever_that_is_called(tmp_path):
    run, name = dense(routing(0.05)), "-my run; $(rm x)"
    store(tmp_path, f"{name}/result.json", run | {"model": run["model"] | {"backend": "dense"}})
    assert parsed(commands(build_report(tmp_path))[0])["model"] == f"./{name}"


def test_the_learned_patch_is_offered_until_it_has_been_tried(report):
    def offered(study):
        model = study["model"] | {"name": "builtin:tiny", "backend": "dense"}
        return [
            parsed(line)["model"]
            for line in commands(report(study | {"model": model}))
            if "--learned" in line
        ]

    assert offered(planted_study(True, True)) == ["builtin:tiny"]
    assert offered(planted_learning(True, True, False)) == []
