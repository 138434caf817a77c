"""The tables and charts of `interpret` results."""
