"""Speed and memory targets. See docs/results.md."""
