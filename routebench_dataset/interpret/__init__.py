"""Interpretability: probes, activation patching and steering, in search of a model's route variable."""
