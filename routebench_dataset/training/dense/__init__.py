"""Transformers trained from scratch on RouteBench."""
