"""LoRA adapters that teach a pretrained model the Cedar/Birch rules."""
