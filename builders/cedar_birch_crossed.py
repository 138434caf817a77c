"""Build the `cedar-birch-crossed` dataset: python builders/cedar_birch_crossed.py [OUT [BANK]]

BANK is the folder or Hub name of a crossed paraphrase bank. Without one, the frames state the rules.
"""

import sys

from routebench_dataset.rules.build import build_corpora


def main(out: str = ".", bank: str | None = None) -> None:
    print(build_corpora(out, seed=0, layout="log8", paraphrases=bank, rule_set="crossed")["folder"])


if __name__ == "__main__":
    main(*sys.argv[1:])
