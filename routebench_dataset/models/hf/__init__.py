"""Models that run here through transformers, with or without a PEFT adapter."""
