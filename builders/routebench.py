"""Build the `routebench` dataset in full: python builders/routebench.py [OUT]"""

import sys

from routebench_dataset import build


def main(out: str = ".") -> None:
    print(build("episodes", out)["datasets"]["routebench"]["folder"])


if __name__ == "__main__":
    main(*sys.argv[1:])
