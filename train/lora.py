"""One LoRA run over several processes. It takes the options of `routebench train lora`.

accelerate launch --config_file train/accelerate.yaml train/lora.py --model Qwen/Qwen3.5-4B --docs 20
"""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "lora"]
    runpy.run_module("routebench_dataset", run_name="__main__")
