"""The `routing` metric, for `evaluate.load`. It needs the routebench-dataset package."""

from routebench_dataset.metrics.modules import Routing

__all__ = ["Routing"]
