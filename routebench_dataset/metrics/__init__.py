"""The three `evaluate` modules. Each folder here can be loaded by `evaluate.load` and pushed to the Hub."""

from pathlib import Path

from routebench_dataset.errors import check_choice

METRICS = ("routing", "selectivity", "attribution")


def metric_path(name: str) -> str:
    """Find an installed metric module.

    Args:
        name: `routing`, `selectivity` or `attribution`.

    Returns:
        What to give `evaluate.load`.

    Raises:
        InputError: There is no such metric.
    """
    check_choice("metric", name, METRICS)
    return str(Path(__file__).with_name(name))
