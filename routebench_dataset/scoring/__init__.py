"""Predictions to metrics, as pure functions."""
