"""The two `evaluate` modules. Each folder here can be loaded by `evaluate.load` and pushed to the Hub."""

from pathlib import Path

from routebench_dataset.errors import check_choice

METRICS = ("routing", "selectivity")


def metric_path(name: str) -> str:
    """What to give `evaluate.load` for the installed `routing` or `selectivity` module."""
    check_choice("metric", name, METRICS)
    return str(Path(__file__).with_name(name))
