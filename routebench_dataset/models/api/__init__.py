"""Models that are only called: a hosted API, a server or a Python function."""
