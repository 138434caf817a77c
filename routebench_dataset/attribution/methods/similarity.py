"""The baseline that needs no training: similarity of the base model's input embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, loading_base
from routebench_dataset.errors import InputError
from routebench_dataset.models.checkpoint import pretrained_checkpoint
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.models.hf.pretrained import load_pretrained
from routebench_dataset.scoring.retrieval import query_text


def embedding_scores(run: StoredRun, options: MethodOptions) -> NDArray[np.float32]:
    """The cosine of each query's and each document's mean embedding, each centred among its kind."""
    adapter = Adapter.find(str(run.final))
    if adapter is None or adapter.base is None:
        raise InputError(f"{run.final} does not name its base model.")
    with loading_base():
        base, tokenizer = load_pretrained(
            pretrained_checkpoint(options.base or adapter.base),
            device="cpu",
            dtype=run.result["settings"]["dtype"],
            trust_remote_code=options.trust_remote_code,
        )
    adapter.attach(base)  # refuses a base that has been replaced since the run
    table = base.get_input_embeddings().weight.detach()

    def means(texts: Sequence[str]) -> Any:
        # Sorted, so that texts with the same words tie exactly.
        rows = map(sorted, tokenizer(texts, split_special_tokens=True, verbose=False)["input_ids"])
        return np.array([table[ids].double().mean(dim=0).numpy() for ids in rows])

    return centred_cosine(
        means(list(map(query_text, run.queries))), means([d["text"] for d in run.documents])
    )


def centred_cosine(queries: NDArray[np.floating], documents: NDArray[np.floating]) -> NDArray[np.float32]:
    """Centring removes what all the texts share, which is most of each."""
    centred = [side - side.mean(axis=0) * (len(side) > 1) for side in (queries, documents)]
    left, right = (side / np.linalg.norm(side, axis=1, keepdims=True).clip(min=1e-30) for side in centred)
    return np.asarray(left @ right.T, np.float32)
