"""Training a `tokens` model on a sample of its tokens.

Once the first layer has gathered a row at its y, the row's other tokens have little to add, and they are most
of the work. So only every y, every query's end and a few tokens drawn at random go on. Attention counts a
drawn token as all those that it stands for, so the model learns to read a whole prompt, as it later must.
"""

import numpy as np
import torch

from routebench_dataset.models.dense.encoding import PADDING, Batch
from routebench_dataset.models.dense.lean import Kept
from routebench_dataset.models.dense.vocabulary import VALUES


def thin(batch: Batch, share: float, rng: np.random.Generator) -> Kept:
    """Keep about `share` of the other tokens, and as many in each episode."""
    always = (batch.inputs < len(VALUES)).scatter(1, batch.queries, True)
    others = ~always & (batch.segments != PADDING)
    counts = others.sum(1, keepdim=True)
    drawn = int((share * counts.float().mean()).round().clamp(1, int(counts.min())))
    priority = torch.from_numpy(rng.random(always.shape)) + others + 2 * always
    places = priority.topk(int(always[0].sum()) + drawn).indices.sort().values
    return Kept(places, others.gather(1, places) * (counts / drawn).log())
