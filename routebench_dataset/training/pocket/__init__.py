"""Pre-training `builtin:pocket`, a tiny language model on which LoRA learns a rule in seconds."""
