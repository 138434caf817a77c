"""Teach a model the Cedar/Birch rules with a stock `SFTTrainer`, then score it with our metric.

routebench build corpora --config c8_d10
python examples/sft_trainer.py
"""

import os
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # a stock trainer reports each run to the Hub

import evaluate
import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from routebench_dataset import metric_path, model_path


def main(data: str = "cedar-birch", categories: int = 8, steps: int = 60) -> Any:
    base = model_path("builtin:pocket")  # or any Hub id, such as HuggingFaceTB/SmolLM2-135M
    tokenizer = AutoTokenizer.from_pretrained(base)
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(base),
        SFTConfig(
            "runs/sft",
            max_steps=steps,
            per_device_train_batch_size=4,
            learning_rate=2e-3,
            max_length=None,  # the default would cut off a long document's rule
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
            activation_checkpointing=False,
            save_strategy="no",
        ),
        train_dataset=load_dataset(data, f"c{categories}_d10", split="train"),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()

    # `data` and `categories` say which rules it was trained on.
    metric = evaluate.load(metric_path("selectivity"))
    return metric.compute(
        model=trainer.model,
        tokenizer=tokenizer,
        data=data,
        categories=categories,
        conditions=["direct", "cloze", "gold"],
    )


if __name__ == "__main__":
    result = main()
    print(f"Selectivity on direct questions: {result['direct']['selectivity']:.2f}. {result['reading']}")
