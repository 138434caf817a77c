from routebench_dataset.cli.output import show
from routebench_dataset.cli.routing_tables import routing_tables
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.scoring.routing import score_routing


def test_the_table_and_the_json_agree(cli):
    arguments = ["baselines", "--config", "shots_tiny", "--limit", "96", "--only", "gumbel_router"]
    text = cli(*arguments).out
    score = cli(*arguments, "--json").json()["baselines"]["gumbel_router"]
    shown = [line.split()[1] for line in text.splitlines() if "gumbel_router" in line]
    assert shown == [f"{figures['nrmse']:.3f}" for figures in (score, *score["per_variant"].values())]


def test_unparseable_answers_are_shown(capsys):
    rows = load_episodes("nuisance_tiny", "test", limit=48)
    show(routing_tables(score_routing([None, *[0] * 47], rows, unparseable="count", resamples=50)))
    assert "1 of 48 answers were unparseable" in capsys.readouterr().out
