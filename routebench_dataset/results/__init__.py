"""The shape of each result. At run time they are plain dicts, which is what `--json` prints."""
