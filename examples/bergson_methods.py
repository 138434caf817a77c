"""bergson's gradient dot, EK-FAC and TrackStar on one of our runs, scored like the reference methods.

python examples/bergson_methods.py RUN --out FOLDER [--method NAME] [--data FOLDER]

Run it in a separate environment, with bergson installed by `pip install --no-deps`: bergson asks for a
torchvision that does not work beside our torch, and never imports it.
"""

import argparse
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from bergson import config
from bergson.cli.commands import Build, Ekfac, Score, Trackstar
from bergson.data import create_index, load_gradients, load_scores_loss_signed
from bergson.utils.worker_utils import max_tokens_for_model
from datasets import Dataset
from numpy.typing import NDArray

from routebench_dataset import InputError, load_run, model_path
from routebench_dataset.attribution.gradients import query_examples
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.training.lora.objective import encode_documents

NO_LOSS = -100
TRACKSTAR_PROJECTION = 16  # bergson's default: 16 × 16 numbers a matrix

logging.disable(logging.INFO)  # bergson lists every adapted layer on stdout, at each of its passes


class Bergson:
    """A run's final adapter, documents and queries, laid out in `folder` as bergson reads them."""

    def __init__(self, run: StoredRun, folder: Path, batch_tokens: int = 2048) -> None:
        self.folder = folder
        model, tokenizer = load_run(str(run.location), device="cpu")
        self.adapter = model.peft_config["default"]

        # bergson looks for the tokenizer beside the adapter, and knows no builtin: names.
        if (base := self.adapter.base_model_name_or_path).startswith("builtin:"):
            base = self.adapter.base_model_name_or_path = model_path(base)
        model.save_pretrained(folder / "adapter", save_embedding_layers=False)
        tokenizer.save_pretrained(folder / "adapter")
        self.batch_tokens = min(batch_tokens, max_tokens_for_model(tokenizer, base, self.adapter.revision))

        # As token ids, so that the documents keep their end token and the prompts get no chat template.
        self.documents = self._save("documents", encode_documents(run.documents, tokenizer))
        self.choices = self._save("choices", [row for pair in query_examples(run, tokenizer) for row in pair])

    def dot(self) -> NDArray[np.float32]:
        scoring = config.ScoreConfig(query_path=self._query_index("dot-queries").path)
        Score(scoring, self._index("dot", self.documents), config.PreprocessConfig()).execute()
        return self._scores("dot")

    def ekfac(self) -> NDArray[np.float32]:
        torch.manual_seed(0)  # the Fisher's labels are sampled from the model
        Ekfac(
            self._index("ekfac", self.documents),
            config.HessianConfig(method="kfac", ev_correction=True),
            config.ScoreConfig(),
            config.PreprocessConfig(),
            config.HessianPipelineConfig(self._query_index("ekfac-queries")),
        ).execute()
        return self._scores("ekfac/scores")

    def trackstar(self) -> NDArray[np.float32]:
        queries = self._query_index("trackstar-queries", TRACKSTAR_PROJECTION)
        Trackstar(
            self._index("trackstar", self.documents, TRACKSTAR_PROJECTION),
            config.TrackstarConfig(queries, config.PreprocessConfig(unit_normalize=True)),
        ).execute()
        return self._scores("trackstar/scores")

    def _save(self, name: str, rows: list[Any]) -> Any:
        """A token counts or it does not: bergson has no weights for single tokens."""
        columns = {
            "input_ids": [row.tokens for row in rows],
            "labels": [np.where([0, *row.weights[:-1]], row.tokens, NO_LOSS) for row in rows],
            "length": [len(row.tokens) for row in rows],
        }
        Dataset.from_dict(columns).save_to_disk(self.folder / name)
        return config.DataConfig(str(self.folder / name))

    def _index(self, name: str, data: Any, projection: int = 0) -> Any:
        return config.IndexConfig(
            str(self.folder / name),
            model=str(self.folder / "adapter"),
            revision=self.adapter.revision,
            data=data,
            projection_dim=projection,
            token_batch_size=self.batch_tokens,
        )

    def _query_index(self, name: str, projection: int = 0) -> Any:
        """For each query, its answer's gradient less the other choice's, which gives our log-odds.

        bergson's `log_odds` loss would set each token against the whole vocabulary instead.
        """
        choices, queries = self.folder / f"{name}-choices", self.folder / name
        Build(self._index(choices.name, self.choices, projection), config.PreprocessConfig()).execute()
        gradients = load_gradients(choices)
        sizes = json.loads((choices / "info.json").read_text(encoding="utf-8"))["grad_sizes"]
        index = create_index(queries, len(gradients) // 2, sizes, gradients.dtype)
        np.subtract(gradients[0::2], gradients[1::2], out=index)
        shutil.copy(choices / "processor_config.yaml", queries)
        return config.QuerySetConfig.from_data(self.choices, path=str(queries))

    def _scores(self, name: str) -> NDArray[np.float32]:
        """bergson gives documents × queries, with a helpful document negative."""
        scores, _ = load_scores_loss_signed(str(self.folder / name))
        return -np.asarray(scores).T


METHODS = {"dot": Bergson.dot, "ekfac": Bergson.ekfac, "trackstar": Bergson.trackstar}


def write_bergson_scores(run: StoredRun, method: str, out: Path) -> Path:
    """bergson's working files, which hold every query's gradient, stay in `out` until it has scored."""
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out) as folder:
        bergson = Bergson(run, Path(folder))
        scores = METHODS[method](bergson)
    # What bergson cannot follow goes in the method's name, and so in every table.
    left_out = {
        "token weights": run.settings.queue_weight != 1,
        "embeddings": run.settings.train_embeddings,
        "experts": bergson.adapter.target_parameters,
    }
    name = ", ".join([f"bergson {method}", *(f"no {part}" for part, trained in left_out.items() if trained)])
    np.savez(
        file := out / f"bergson-{method}.npz",
        scores=scores,
        query_uids=[query["id"] for query in run.queries],
        train_uids=[document["id"] for document in run.documents],
        query_func=[query["category_id"] for query in run.queries],
        train_func=[document["category_id"] for document in run.documents],
        method=name,
        run_key=run.result["key"],
    )
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run of `train lora`, or one of a sweep")
    parser.add_argument("--out", type=Path, required=True, help="the folder for bergson-METHOD.npz")
    parser.add_argument("--method", action="append", choices=METHODS, help="by default, all three")
    parser.add_argument("--data", help="the run's dataset, if that was not the built-in one")
    parser.add_argument("--overwrite", action="store_true", help="replace the scores that --out holds")
    arguments = parser.parse_args()
    methods = arguments.method or METHODS
    if not arguments.overwrite and any((arguments.out / f"bergson-{name}.npz").exists() for name in methods):
        parser.error(f"{arguments.out} already holds scores. Choose another --out, or pass --overwrite.")
    try:
        run = open_run(arguments.run, data=arguments.data)
    except InputError as error:
        parser.error(str(error))
    files = [write_bergson_scores(run, method, arguments.out) for method in methods]

    evaluate = [sys.executable, "-m", "routebench_dataset", "eval", "attribution", "--run", arguments.run]
    data = ["--data", arguments.data] if arguments.data else []
    for file in files:
        subprocess.run([*evaluate, *data, file], check=True)


if __name__ == "__main__":
    main()
