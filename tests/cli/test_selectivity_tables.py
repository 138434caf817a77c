from routebench_dataset import evaluate_rules
from routebench_dataset.cli.output import show
from routebench_dataset.cli.selectivity_tables import selectivity_tables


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
