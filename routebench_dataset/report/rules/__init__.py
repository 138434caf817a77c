"""The tables and charts of Cedar/Birch results."""
