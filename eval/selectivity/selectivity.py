"""The `selectivity` metric, for `evaluate.load`. It needs the routebench-dataset package."""

from routebench_dataset.metrics.modules import Selectivity

__all__ = ["Selectivity"]
