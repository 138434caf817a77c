"""Which settings a run records, and so which its key depends on.

A setting that is added after the first release is left out while it has its first default. That must be the
value that does what the code did without it. Runs from before the setting then keep their keys.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python


@dataclass(frozen=True)
class SettingsHistory:
    """What stored runs know of one settings class. Add to `first_defaults`, and change nothing else."""

    released: str
    """The settings that every run has recorded, with spaces between."""
    first_defaults: Mapping[str, JsonValue] = field(default_factory=dict)
    """Of each later setting. If its default moves, a run at the new one must not pass for an old run."""

    def record(self, settings: BaseModel) -> dict[str, Any]:
        """The settings as JSON data, less the later ones that are at their first default."""
        implied = {
            name: to_jsonable_python(declared.get_default(call_default_factory=True))
            for name, declared in type(settings).model_fields.items()
            if name not in self.released.split() and not declared.is_required()
        } | dict(self.first_defaults)
        values = settings.model_dump(mode="json")
        return {name: value for name, value in values.items() if (name, value) not in implied.items()}


LORA_HISTORY = SettingsHistory(
    "rank alpha dropout train_embeddings learning_rate schedule warmup weight_decay max_grad_norm batch_size "
    "steps epochs queue_weight init_seed checkpoints keep_optimizer"
)
SCORING_HISTORY = SettingsHistory("conditions categories perplexity_text", {"checkpoints": False})
POCKET_HISTORY = SettingsHistory("steps test_categories")
DENSE_HISTORY = SettingsHistory(
    "encoding layers width heads feed_forward init_std look_back context attention experts top_k size "
    "configs generator renderings shots queries loss ablation steps batch_size optimizer learning_rate "
    "muon_learning_rate weight_decay schedule warmup balance_weight dtype log_every validation_rows "
    "test_rows",
    {
        "row_window": False,
        "token_share": 1.0,
        "further_configs": ["natural_language", "shots", "transitions"],
    },
)
GENERATOR_HISTORY = SettingsHistory(
    "dimensions shots noise nonzeros outliers rank_fraction cluster_spread normalise ridge_penalty "
    "lasso_penalty huber_threshold huber_penalty neighbours contrasts solvers"
)
