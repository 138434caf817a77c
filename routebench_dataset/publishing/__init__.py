"""The commands that make and share things across subjects: `build`, `verify`, `export` and `push`."""
