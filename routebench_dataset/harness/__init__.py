"""The forced-choice conditions as lm-evaluation-harness tasks. This folder is its `--include_path`."""

from pathlib import Path


def lm_eval_path() -> str:
    """Find the `cedar_birch` tasks.

    Returns:
        Their folder, for lm-eval's `--include_path`.
    """
    return str(Path(__file__).parent)
