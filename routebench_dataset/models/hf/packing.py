"""Prompts that share a beginning share its tokens.

A category's questions differ in a few words. Laid out as a prefix tree, with a mask that lets each token see
only its ancestors, they take a fraction of the tokens and give the same logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from routebench_dataset.models.hf.prompting import Ids


@dataclass
class Tree:
    """One row of a batch. Tokens are in depth-first order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    last_descendants: list[int] = field(default_factory=list)
    """Token j is an ancestor of token i, or i itself, exactly when j <= i <= last_descendants[j]."""
    reads: list[tuple[int, int, int]] = field(default_factory=list)
    """For each answer token: the index of its pair, the slot that predicts it, and the token."""


def pack(pairs: Sequence[tuple[Ids, Ids]], max_tokens: int | None) -> list[Tree]:
    """Lay out (prompt, answer) pairs in trees of up to `max_tokens`. With None, no tree branches."""
    inputs = [prompt + answer[:-1] for prompt, answer in pairs]
    trees: list[Tree] = []
    previous: Ids = ()
    path: list[int] = []
    # In sorted order, a sequence shares the most with the one before it.
    for index in sorted(range(len(pairs)), key=inputs.__getitem__):
        ids = inputs[index]
        shared = shared_length(previous, ids)
        extends = shared == len(previous)
        if not trees or not (extends or len(trees[-1].tokens) + len(ids) - shared <= (max_tokens or 0)):
            trees.append(Tree())
            shared = 0
        tree = trees[-1]
        path = path[:shared] + list(range(len(tree.tokens), len(tree.tokens) + len(ids) - shared))
        tree.tokens += ids[shared:]
        tree.depths += range(shared, len(ids))
        tree.last_descendants += path[shared:]
        for slot in path:
            tree.last_descendants[slot] = path[-1]
        prompt, answer = pairs[index]
        tree.reads += [(index, path[len(prompt) - 1 + k], token) for k, token in enumerate(answer)]
        previous = ids
    return trees


def shared_length(left: Ids, right: Ids) -> int:
    differences = (k for k, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))
