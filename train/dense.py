"""`routebench train dense` on several GPUs: accelerate launch train/dense.py --size 167m"""

import sys

from routebench_dataset.cli.app import main

if __name__ == "__main__":
    main(["train", "dense", *sys.argv[1:]])
