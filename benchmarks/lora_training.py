"""Our LoRA training against a stock `SFTTrainer` with PEFT: the same model, documents, order and steps.

python benchmarks/lora_training.py [--model NAME] [--cpu-time]

Each is timed from raw text to a saved adapter, and they take turns.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset, disable_progress_bars
from peft import LoraConfig
from transformers import PrinterCallback, set_seed
from trl import SFTConfig, SFTTrainer

from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.models.checkpoint import pretrained_checkpoint
from routebench_dataset.models.hf.adapters import share_weights
from routebench_dataset.models.hf.pretrained import load_pretrained
from routebench_dataset.rules import QUEUES
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.training.lora.settings import LoraSettings
from routebench_dataset.training.lora.trainer import train_adapter
from routebench_dataset.training.runtime import LoraRuntime

TARGET = 1.5
ROUNDS, SEED = 3, 1001
STEPS = 125  # one epoch, so that both tokenize each document once
LOSS_TOLERANCE = 1e-3
DOCUMENTS = load_corpus(categories=25, docs=20).rows


def ours(base: Any, tokenizer: Any, settings: LoraSettings, folder: Path) -> float:
    """Returns the mean loss of the steps."""
    runtime = LoraRuntime(device="cpu")
    log = train_adapter(base, tokenizer, DOCUMENTS, settings, runtime, folder, seed=SEED, queues=QUEUES)
    return statistics.fmean(step["loss"] for step in log)


def stock(base: Any, tokenizer: Any, settings: LoraSettings, folder: Path) -> float:
    """With everything that would slow it on a CPU switched off, and fewer logs and saves than ours."""
    order = [index for batch in settings.batches(len(DOCUMENTS), SEED) for index in batch]
    config = SFTConfig(
        output_dir=str(folder),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        dataloader_pin_memory=False,
        train_sampling_strategy="sequential",
        max_steps=settings.steps,
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        lr_scheduler_type="cosine",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
        seed=settings.init_seed,
    )
    set_seed(settings.init_seed)
    trainer = SFTTrainer(
        model=share_weights(base),
        args=config,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"text": [DOCUMENTS[i]["text"] for i in order]}),
        peft_config=LoraConfig(
            task_type="CAUSAL_LM", r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear"
        ),
    )
    trainer.remove_callback(PrinterCallback)
    loss = float(trainer.train().training_loss)
    trainer.save_model()
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="builtin:pocket")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    disable_progress_bars()
    keep_freed_memory()  # for both
    base, tokenizer = load_pretrained(pretrained_checkpoint(arguments.model), device="cpu", dtype="float32")

    def timed(train: Any, steps: int) -> tuple[float, float]:
        settings = LoraSettings(
            rank=16, alpha=32, dropout=0, batch_size=4, learning_rate=2e-3, warmup=0, steps=steps
        )
        with TemporaryDirectory() as folder:
            start = clock()
            loss = train(base, tokenizer, settings, Path(folder))
            return clock() - start, loss

    for train in (stock, ours):  # warm up
        timed(train, 2)
    ratios = []
    for _ in range(ROUNDS):
        (their_time, their_loss), (our_time, our_loss) = (timed(t, STEPS) for t in (stock, ours))
        ratios.append(their_time / our_time)
        print(f"{STEPS} steps. Stock: {their_time:.1f} s. Ours: {our_time:.1f} s.", flush=True)
    ratio = statistics.median(ratios)
    print(f"{ratio:.2f}× as fast (target {TARGET}×). Mean loss: stock {their_loss:.4f}, ours {our_loss:.4f}.")
    sys.exit(ratio < TARGET or abs(their_loss - our_loss) > LOSS_TOLERANCE)


if __name__ == "__main__":
    main()
