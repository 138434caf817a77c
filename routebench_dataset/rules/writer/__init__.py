"""Paraphrase banks written through the Anthropic API."""
