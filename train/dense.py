"""`routebench train dense` on several GPUs: accelerate launch train/dense.py --size 167m"""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "dense"]
    runpy.run_module("routebench_dataset", run_name="__main__")
