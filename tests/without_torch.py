"""A script for `python -c` that runs the command line as if the `train` extra were not installed."""

WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *args):
        hidden = name in ("torch", "transformers", "peft", "trl", "accelerate", "sklearn")
        return None if hidden else super().find_spec(name, *args)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
from routebench_dataset.cli.app import main
main(sys.argv[1:])
"""
