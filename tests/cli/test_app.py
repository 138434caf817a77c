import subprocess
import sys
from typing import get_args, is_typeddict

import pytest
from datasets import load_dataset
from typer.main import get_command

import routebench_dataset
from routebench_dataset import results
from routebench_dataset.cli.app import app


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_nothing_heavy(flag):
    command = [sys.executable, "-X", "importtime", "-m", "routebench_dataset", flag]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"numpy", "scipy", "pyarrow", "torch", "typer"} & imported == {"typer"}
    assert "pydantic" not in imported or flag == "--version"  # typer converts a flag's value with it


def test_the_index_of_results_has_what_every_function_returns():
    functions = [getattr(routebench_dataset, name) for name in routebench_dataset.__all__]
    returned = [getattr(function, "__annotations__", {}).get("return") for function in functions]
    types = {shape for union in returned for shape in get_args(union) or [union] if is_typeddict(shape)}
    assert len(types) > 15
    assert types <= {getattr(results, name) for name in results.__all__}


def test_every_export_is_what_its_name_says():
    assert [
        getattr(routebench_dataset, name).__name__ for name in routebench_dataset.__all__
    ] == routebench_dataset.__all__


def test_after_a_build_the_datasets_load_as_typed(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    built = cli("build", "--config", "pairwise", "--config", "c25_d5", "--rows", 12, "--json").json()
    assert (built["kind"], built["format_version"]) == ("build", 1)
    assert list(built["datasets"]) == ["routebench", "cedar-birch"]
    for name, config, rows in (("routebench", "pairwise", 12), ("cedar-birch", "c25_d5", 125)):
        stored = load_dataset(name, config)["train"].to_list()
        assert (len(stored), stored) == (rows, list(load_dataset(name, config, streaming=True)["train"]))
    verified = cli("verify", "cedar-birch")
    assert (verified.status, "nearest_case" in verified.out) == (0, True)
    next(tmp_path.glob("cedar-birch/*/*.parquet")).unlink()
    assert cli("verify", "cedar-birch").status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "--config", "pairwize"], "Did you mean 'pairwise'"),
        (["build", "--layout", "log9"], "Did you mean 'log8'"),
        (["build", "corpora", "--rows", 5], "rows does not apply"),
        (["build", "--categories-file", "absent.csv"], "absent.csv"),
        (["verify", "."], "no manifest.json"),
        (["eval", "rules", "x", "--condition", "golden"], "Did you mean 'gold'"),
        (["train", "lora", "--model", "x", "--steps", 2, "--epochs", 1], "not both"),
        (["sweep", "--recipe", "papr"], "built-in recipes"),
        (["push", ".", "no-owner"], "OWNER/NAME"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = cli(*arguments)
    assert (done.status, done.out, done.err.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])
    assert message in done.err


def test_every_flag_has_help():
    def unexplained(command):
        yield from (f"{command.name} {flag.opts[0]}" for flag in command.params if not flag.help)
        for inner in getattr(command, "commands", {}).values():
            yield from unexplained(inner)

    assert list(unexplained(get_command(app))) == []
