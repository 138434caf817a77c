"""Speed and memory targets. See docs/benchmarks.md."""
