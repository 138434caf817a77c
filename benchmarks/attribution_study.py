"""Every attribution method on four runs, and against retraining on the two with decoys.

python -m benchmarks.attribution_study [--workers N] [--ship] [RUN]...

The runs, their retrainings and the scores go in runs/attribution, which `routebench report` reads, and the
metrics in a digest. The same command resumes. `--ship` also makes the package's ground truth again.
"""

import argparse
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.digests import update_digest
from routebench_dataset import attribute, evaluate_attribution, retrain, train_lora
from routebench_dataset.attribution.methods.similarity import centred_cosine
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.attribution.truth import SHIPPED, training_key, truth_files
from routebench_dataset.files import read_toml
from routebench_dataset.models.checkpoint import pretrained_checkpoint
from routebench_dataset.results.attribution import beats_similarity
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.scoring.retrieval import query_text
from routebench_dataset.training.run import recipe_path

OUT = Path("runs", "attribution")
RUNS: dict[str, dict[str, Any]] = {
    "default": {"recipe": "pocket-decoys", "rule_set": "default", "categories": 25, "docs": 5, "epochs": 20},
    "crossed": {"recipe": "pocket-decoys", "rule_set": "crossed", "categories": 24, "docs": 5, "epochs": 20},
    "pocket-decoys": {"recipe": "pocket-decoys"},
    "pythia-decoys": {"recipe": "pythia-decoys"},
}
METHODS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("random", "bm25", "embedding", "grad-dot", "grad-cosine", "ekfac", "tracin")),
    ("grad-dot", {"loss": "log-odds", "top_tokens": 5}),
    ("tracin", {"loss": "log-odds"}),
]
SUBSETS = {"pocket-decoys": {0.5: 40, 0.25: 40, 0.99: 40}, "pythia-decoys": {0.5: 10, 0.25: 10, 0.99: 10}}
"""At each share of the documents."""
SENTENCE_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def ship(name: str, workers: int | None) -> None:
    for share, subsets in SUBSETS[name].items():
        retrain(OUT / name, subsets, keep=share, shuffles=2, workers=workers)
    run = open_run(OUT / name)
    folder = SHIPPED / f"{name}-{training_key(run.result['settings'], run.result['seed'])}"
    folder.mkdir(parents=True, exist_ok=True)
    for file in truth_files(run):
        shutil.copy(file.path, folder)


def study(name: str, workers: int | None) -> dict[str, Any]:
    run, methods = OUT / name, METHODS
    found: dict[str, Any] = {"name": name}
    if name in SUBSETS:
        stored, model = open_run(run), read_toml(recipe_path(name))["model"]
        found["recall_by_layer"] = {one: recall_by_layer(stored, one) for one in (model, SENTENCE_EMBEDDER)}
    if name == "pocket-decoys":  # Pythia's steps are Muon's, which cannot be replayed, and too many
        found["effects"] = retrain(run, by_category=True, shuffles=2, workers=workers)["effects"]
        methods = [*METHODS, ("metagradient", {})]

    results = []
    for method, options in methods:
        file = OUT / f"{name}-scores" / f"{'-'.join([method, *map(str, options.values())])}.npz"
        if not file.exists():
            attribute(run, method, file, **options)
        results.append(evaluate_attribution(file, run=run))
        file.with_suffix(".json").write_text(json.dumps(results[-1]), encoding="utf-8")
    return found | digest(results)


@torch.no_grad()
def recall_by_layer(run: StoredRun, name: str) -> list[float]:
    """Of the mean hidden states of a model that has not seen the documents."""
    source = pretrained_checkpoint(name).location.arguments
    model = AutoModel.from_pretrained(**source, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(**source)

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
    subsets = {share: one["ground_truth"]["subsets"] for share, one in by_share(first).items()}
    counts = {name: first[name] for name in ("queries", "queries_right")}
    rows = {result["method"]: row(result) for result in results}
    return {"key": first["run"]["key"], **counts, "rows": rows, "ceilings": ceilings, "subsets": subsets}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"of {', '.join(RUNS)}")
    parser.add_argument("--workers", type=int, help="processes that retrain")
    parser.add_argument("--ship", action="store_true", help="retrain on the subsets, which takes hours")
    arguments = parser.parse_args()
    for name in arguments.runs:
        train_lora(out=OUT / name, **RUNS[name])
        if arguments.ship and name in SUBSETS:
            ship(name, arguments.workers)
        update_digest("attribution", [study(name, arguments.workers)], list(RUNS))
