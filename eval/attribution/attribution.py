"""The `attribution` metric, for `evaluate.load`. It needs the routebench-dataset package."""

from routebench_dataset.metrics.modules import Attribution

__all__ = ["Attribution"]
