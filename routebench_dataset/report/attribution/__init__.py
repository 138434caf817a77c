"""The table of attribution methods, and what it says in sentences."""
