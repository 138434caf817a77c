"""What the commands print."""

import pytest

from routebench_dataset import evaluate_rules
from routebench_dataset.cli import output
from routebench_dataset.cli.output import show
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.evaluation.routing_tables import routing_tables
from routebench_dataset.evaluation.selectivity_tables import selectivity_tables
from routebench_dataset.scoring.routing import score_routing
from routebench_dataset.tables import Number, Table


@pytest.mark.parametrize("width", [50, 63, 80, 200])
def test_a_narrow_terminal_gets_every_number_whole_beside_its_label(width, monkeypatch, capsys):
    monkeypatch.setattr(output, "PIPE_WIDTH", width)
    rows = [
        [name, *(Number(row + k / 10, sd=0.5) for k in range(8))] for row, name in enumerate(["[b]a", "模型"])
    ]
    show([Table("Title", ["Model", *["Gap closed within contrasts"] * 8], rows)])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= width
    for name, *numbers in rows:
        shown = [word for line in lines if name in line for word in line.split()[1:]]
        assert shown == " ".join(map(str, numbers)).split()


def test_the_table_and_the_json_agree(cli):
    arguments = ["baselines", "--config", "shots_tiny", "--limit", "96", "--only", "gumbel_router"]
    text = cli(*arguments).out
    score = cli(*arguments, "--json").json()["baselines"]["gumbel_router"]
    shown = [line.split()[1] for line in text.splitlines() if "gumbel_router" in line]
    assert shown == [f"{scores['nrmse']:.3f}" for scores in (score, *score["per_variant"].values())]


def test_unparseable_answers_are_shown(capsys):
    rows = load_episodes("nuisance_tiny", "test", limit=48)
    show(routing_tables(score_routing([None, *[0] * 47], rows, unparseable="count", resamples=50)))
    assert "1 of 48 answers were unparseable" in capsys.readouterr().out


def test_a_runs_scores_are_shown_without_a_look_up_or_a_control(capsys):
    result = evaluate_rules(lambda prompt: "Cedar", categories=2, conditions=["cloze"])
    show(selectivity_tables({"cloze": result["cloze"], "reading": result["reading"]}, "a run"))
    text = capsys.readouterr().out
    assert "a run, 2 categories" in text
    assert "look-up)" not in text


def test_an_evaluation_shows_both(cli):
    text = cli("eval", "rules", "python:builtins:repr", "--categories", 2, "--untrained", 1).out
    assert "(nearest-case look-up)" in text
    assert "Untrained categories (control)" in text
