"""Pre-training `builtin:pocket`, a language model that is small, and ready to be taught a rule."""
