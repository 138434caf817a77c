"""Training runs: LoRA adapters, dense models from scratch, and the pocket model."""
