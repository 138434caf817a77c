"""Two benchmarks that ask whether a model learned a rule or a look-up table."""

__version__ = "0.1.0"
