"""Every attribution method on three pocket runs, and against retraining on the one with decoys.

python -m benchmarks.attribution_study [--workers N] [RULE_SET]...

The runs, their retrainings and the scores go in runs/attribution, which `routebench report` reads, and the
metrics in a digest. The same command resumes.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.digests import DOCS, update_digest
from routebench_dataset import attribute, evaluate_attribution, model_path, retrain, train_lora
from routebench_dataset.attribution.methods.similarity import centred_cosine
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.files import read_toml
from routebench_dataset.results.attribution import beats_similarity
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.scoring.retrieval import query_text

OUT, MODEL = Path("runs", "attribution"), "builtin:pocket"
RUNS = {
    "default": ("attribution", 25, 5),
    "crossed": ("attribution", 24, 5),
    "decoys": ("attribution-decoys", 12, 2),
}
"""Each rule set's settings in train/, its categories and its documents a category."""
METHODS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("random", "bm25", "embedding", "grad-dot", "grad-cosine", "ekfac", "tracin")),
    ("grad-dot", {"loss": "log-odds", "top_tokens": 5}),
    ("tracin", {"loss": "log-odds"}),
]
SUBSETS, SHARES, SHUFFLES = 20, (0.25, 0.5, 0.99), 2
SENTENCE_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def study(rule_set: str, workers: int | None) -> dict[str, Any]:
    (settings, categories, docs), run, methods = RUNS[rule_set], OUT / rule_set, METHODS
    training = read_toml(DOCS.parent / "train" / f"{settings}.toml")
    train_lora(
        MODEL, run, rule_set=rule_set, categories=categories, docs=docs, conditions=["direct"], **training
    )
    found: dict[str, Any] = {"name": rule_set}
    if rule_set == "decoys":
        for share in SHARES:
            retrain(run, SUBSETS, keep=share, shuffles=SHUFFLES, workers=workers)
        found["effects"] = retrain(run, by_category=True, shuffles=1, workers=workers)["effects"]
        stored, methods = open_run(run), [*METHODS, ("metagradient", {})]
        found["recall_by_layer"] = {
            MODEL: recall_by_layer(stored, str(model_path(MODEL))),
            SENTENCE_EMBEDDER: recall_by_layer(stored, SENTENCE_EMBEDDER),
        }

    results = []
    for method, options in methods:
        file = OUT / f"{rule_set}-scores" / f"{'-'.join([method, *map(str, options.values())])}.npz"
        if not file.exists():
            attribute(run, method, file, **options)
        results.append(evaluate_attribution(file, run=run))
        file.with_suffix(".json").write_text(json.dumps(results[-1]), encoding="utf-8")
    return found | digest(results)


@torch.no_grad()
def recall_by_layer(run: StoredRun, name: str) -> list[float]:
    """Of the mean hidden states of a model that has not seen the documents."""
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)

    def means(texts: Sequence[str]) -> Any:
        outputs = (model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in texts)
        return np.stack([torch.cat(output.hidden_states).mean(dim=1) for output in outputs], axis=1)

    sides = means(list(map(query_text, run.queries))), means([row["text"] for row in run.documents])
    queries, documents = ([row["id"] for row in rows] for rows in (run.queries, run.documents))
    scores = (Scores(centred_cosine(*layer), queries, documents) for layer in zip(*sides, strict=True))
    return [round(score_attribution(one, run.queries, run.documents)["recall"] or 0, 4) for one in scores]


def digest(results: list[Any]) -> dict[str, Any]:
    def by_share(result: Any) -> dict[str, Any]:
        truths = [result, *result.get("other_truths", [])]
        return {f"{one['ground_truth']['keep']:.0%}": one for one in truths if one["ground_truth"]}

    def row(result: Any) -> dict[str, Any]:
        return {
            "recall": round(result["recall"], 4),
            "interval": result["intervals"]["recall"],
            "beats_similarity": beats_similarity(result, "recall"),
            "lds": {
                share: [round(one["lds"], 4), round(one["lds_sparse"], 4), beats_similarity(one, "lds")]
                for share, one in by_share(result).items()
            },
        }

    first = results[0]
    ceilings = {share: one["ceiling_of_mean"] for share, one in by_share(first).items()}
    counts = {name: first[name] for name in ("queries", "queries_right")}
    rows = {result["method"]: row(result) for result in results}
    return {"key": first["run"]["key"], **counts, "rows": rows, "ceilings": ceilings}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rule_sets", nargs="*", default=list(RUNS), help=f"of {', '.join(RUNS)}")
    parser.add_argument("--workers", type=int, help="processes that retrain")
    arguments = parser.parse_args()
    for name in arguments.rule_sets:
        update_digest("attribution", [study(name, arguments.workers)], list(RUNS))
