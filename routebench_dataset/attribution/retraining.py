"""One retraining: a run's own training again, with some of its documents masked."""

import shutil
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from routebench_dataset.attribution.stored_run import StoredRun, loading_base
from routebench_dataset.attribution.truth import LogOdds
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.training.lora.base import BaseModelSpec, load_base
from routebench_dataset.training.lora.train import lora_trainer
from routebench_dataset.training.runtime import LoraRuntime


class Retrainer:
    """Holds the run's base model. A long retraining keeps its saves for resuming under `scratch`."""

    def __init__(self, run: StoredRun, runtime: LoraRuntime, scratch: Path, base: str | None = None) -> None:
        adapter = Adapter.find(str(run.location))
        if adapter is None or adapter.base is None:
            raise InputError(f"{run.location} has lost its {FINAL_MODEL}, which names its base model.")
        self.run, self.runtime, self.scratch = run, runtime, scratch
        with loading_base():
            self.base, self.tokenizer = load_base(
                BaseModelSpec(base or adapter.base, run.result["settings"]["dtype"]), runtime
            )
        adapter.attach(self.base)  # refuses a base that has been replaced since the run

    def log_odds(self, kept: NDArray[np.bool_], shuffle: int) -> LogOdds:
        """Train on the `kept` documents alone, and give each query's log-odds.

        Shuffle 0 is the run's own. Each later one has another order, initial adapter and dropout, so any two
        are independent. Within one shuffle, two subsets differ in their documents alone.
        """
        run = self.run
        taught = {document["id"] for document, keep in zip(run.documents, kept, strict=True) if keep}
        masked = [document["id"] for document in run.corpus if document["id"] not in taught]
        folder = self.scratch / f".saves-{json_sha256([masked, shuffle])[:16]}"
        trainer = lora_trainer(
            self.base,
            self.tokenizer,
            run.corpus,
            run.settings.model_copy(update={"init_seed": (run.settings.init_seed + shuffle) % 2**32}),
            self.runtime,
            folder,
            seed=run.result["seed"] + shuffle,
            queues=run.taught.rules.queues,
            masked=set(masked),
        )
        trainer.run("Training")
        shutil.rmtree(folder, ignore_errors=True)
        # As the run itself was scored: without training's autocast, and in the precision that is saved.
        trained = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        for name, weight in trained.named_parameters():
            if weight.requires_grad and "lora_" not in name:
                weight.data = weight.data.to(self.base.dtype)
        return self._ask(trained)

    def _ask(self, trained: torch.nn.Module) -> LogOdds:
        queries = self.run.queries
        model = LocalModel(trained, self.tokenizer, name=self.run.result["name"])
        scores = np.array([answer.scores for answer in model.choose(list(map(ForcedChoice.of, queries)))])
        signs = [1 if query["answer"] == query["choices"][0] else -1 for query in queries]
        return np.asarray((scores[:, 0] - scores[:, 1]) * signs, np.float32)
