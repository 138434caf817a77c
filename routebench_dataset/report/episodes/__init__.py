"""The tables and charts of RouteBench results."""
