"""Build the `routebench` dataset in full: python builders/routebench.py [OUT]"""

import sys

from routebench_dataset.episodes.build import build_episodes

if __name__ == "__main__":
    print(build_episodes(sys.argv[1] if len(sys.argv) > 1 else ".")["folder"])
