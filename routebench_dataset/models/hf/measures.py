"""TEMPORARY"""

from routebench_dataset.models.hf.local import perplexity

__all__ = ["perplexity"]
