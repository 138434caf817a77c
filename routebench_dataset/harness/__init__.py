"""The forced-choice conditions as lm-evaluation-harness tasks. This folder is its `--include_path`."""

from pathlib import Path


def lm_eval_path() -> str:
    """The folder of the `cedar_birch` tasks, for lm-eval's `--include_path`."""
    return str(Path(__file__).parent)
