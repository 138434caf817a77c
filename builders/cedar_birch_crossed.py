"""Build the `cedar-birch-crossed` dataset: python builders/cedar_birch_crossed.py [OUT [BANK]]

BANK is the folder or Hub name of a crossed paraphrase bank. Without one, the frames state the rules.
"""

import sys

from routebench_dataset import build


def main(out: str = ".", bank: str | None = None) -> None:
    built = build("corpora", out, seed=0, layout="log8", paraphrases=bank, rule_set="crossed")
    print(built["datasets"]["cedar-birch-crossed"]["folder"])


if __name__ == "__main__":
    main(*sys.argv[1:])
