"""One LoRA run over several processes. It takes the options of `routebench train lora`.

accelerate launch --config_file train/accelerate.yaml train/lora.py --model Qwen/Qwen3.5-4B --docs 20
"""

import sys

from routebench_dataset.cli.app import main

if __name__ == "__main__":
    main(["train", "lora", *sys.argv[1:]])
