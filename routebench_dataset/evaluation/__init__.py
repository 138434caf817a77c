"""Putting questions to models and baselines, and keeping their answers."""
