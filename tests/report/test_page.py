"""`routebench report`, from a folder to files and a page."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.release import read_manifest
from routebench_dataset.workflows.baselines import baselines
from routebench_dataset.workflows.evaluate_rules import evaluate_rules
from routebench_dataset.workflows.write_report import write_report
from tests.interpret.planted import planted_study
from tests.report.stored import attributed, dense, evaluated, lora, routing, store

MARKUP = '=<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A report with a result for every section."""
    folder, scores = tmp_path_factory.mktemp("results"), routing(0.05)
    results = [
        baselines("pairwise_tiny", only=["solver_output_gate", "true_target"], limit=120, resamples=40),
        evaluate_rules(lambda prompt: "neither", categories=2, conditions=["direct"]),
        evaluated(MARKUP, routing(0.05, suite=True)),
        evaluated(str(folder / "model"), routing(0.05, "four_way")),
        planted_study(written=True, used=True),
        *(dense(scores, **change) for change in ({}, {"seed": 1}, {"size": "44m"}, {"experts": 2})),
        dense(scores, ablation="no_mixed_batches"),
        lora(2, 1),
        attributed(MARKUP),
    ]
    for place, result in enumerate(results):
        store(folder, f"{place}.json", result)
    return write_report(folder)


def test_every_section_can_be_filled(whole):
    assert (len(whole["read"]), whole["empty"]) == (12, [])
    assert {name[:8] for name in whole["tables"]} >= {f"table-{number:02}" for number in range(1, 17)}
    folder = Path(whole["page"]).parent
    tables = {f"tables/{name}.{suffix}" for name in whole["tables"] for suffix in ("csv", "md", "tex")}
    figures = {f"figures/{name}.svg" for name in whole["figures"]}
    assert set(read_manifest(folder).files) == {"index.html", "README.md", *tables, *figures}
    assert not any(
        str(folder.parent) in (folder / name).read_text("utf-8") for name in ("index.html", *tables, *figures)
    )
    with (folder / "tables/table-01-pairwise-tiny.csv").open(encoding="utf-8") as file:
        nrmse = {row["Predictor"]: float(row["NRMSE"]) for row in csv.DictReader(file)}
    assert (nrmse[f"'{MARKUP}"], nrmse["True target"]) == (routing(0.05, suite=True)["nrmse"], 0)


def test_the_page_works_alone_and_by_keyboard(visit, whole, tmp_path):
    alone = tmp_path / "alone.html"
    alone.write_bytes(Path(whole["page"]).read_bytes())
    page = visit(alone)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * len(
        whole["figures"]
    )
    assert MARKUP in page.locator("#table-01 th").all_text_contents()
    assert page.locator("#attribution p").get_by_text(f"beaten by {MARKUP}").count() == 1
    assert page.get_by_text("1.json: 64 answers could not be read").count() == 1
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.ariaLabel").startswith("Verdict")


def test_an_empty_folder_gives_commands_and_no_figure(visit, tmp_path):
    result = write_report(tmp_path)
    page = visit(Path(result["page"]))
    assert page.locator("table, img").count() == 0
    commands = page.locator("section pre").all_text_contents()
    assert len(commands) == len(result["empty"]) == page.locator("section").count()
    assert all(command.startswith("routebench ") for command in commands)


def test_another_process_writes_the_same_bytes_and_needs_no_torch(tmp_path):
    store(tmp_path, "a.json", lora(2, 1) | {"scores": {"gold": lora(2, 1)["scores"]["gold"]}})
    write_report(tmp_path)
    script = (
        "import sys; sys.modules['torch'] = None; import routebench_dataset.workflows.write_browser; "
        "from routebench_dataset.cli.app import main; main()"
    )
    command = [sys.executable, "-c", script, "report", tmp_path, "--out", tmp_path / "again", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["figures"]
    assert read_manifest(tmp_path / "again") == read_manifest(tmp_path / "report")


def test_bad_input_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="There is no folder"):
        write_report(tmp_path / "missing")
    store(tmp_path, "a.json", lora(2, 1) | {"settings": {}})
    with pytest.raises(InputError, match="damaged"):
        write_report(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]
