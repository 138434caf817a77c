"""Build the `cedar-birch-paraphrases` dataset: python builders/cedar_birch_paraphrases.py [OUT [WRITER]]

WRITER is `frames`, or `anthropic`, which needs ANTHROPIC_API_KEY and costs money.
"""

import sys

from routebench_dataset import build


def main(out: str = ".", writer: str = "frames") -> None:
    built = build("paraphrases", out, seed=0, writer=writer)
    print(built["datasets"]["cedar-birch-paraphrases"]["folder"])


if __name__ == "__main__":
    main(*sys.argv[1:])
