"""The settings of one run from scratch, and the episodes of each step. Imports no torch."""

import math
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from routebench_dataset.episodes import Episodes, Settings, Stream, settings_for
from routebench_dataset.episodes.configs import cycle
from routebench_dataset.episodes.prompts import PROSE, SEEN, TEMPLATES
from routebench_dataset.errors import check_choice
from routebench_dataset.files import validate
from routebench_dataset.models.dense.architecture import SIZES, Architecture, Shape
from routebench_dataset.training.runtime import MAX_FACTOR, DenseRuntime

Ablation = Literal[
    "no_format_randomization",
    "no_nuisance_augmentation",
    "no_mixed_batches",
    "family_curriculum",
    "truncated_support",
]
ExtraConfig = Literal["natural_language", "shots", "transitions", "ambiguous"]
"""The first three are for the RouteBench paper's Table 4, its Table 14 and its Score 5."""

RENDERINGS = {"numeric": SEEN, "prose": tuple(PROSE)[:1], "paraphrase": tuple(PROSE)[1:]}
# A template is `layout.wrapper`, and each of these ablations holds one half still.
NARROWED = {
    "no_format_randomization": tuple(name for name in SEEN if name.startswith("lines.")),
    "no_nuisance_augmentation": tuple(name for name in SEEN if name.endswith(".bare")),
}

PAPER_RATES = {"44m": 6e-4, "89m": 5e-4, "167m": 4e-4, "306m": 3e-4, "612m": 2.5e-4}
TINY: dict[str, Any] = {
    "configs": ("pairwise_tiny", "four_way_tiny"),
    "init_std": 0.06,
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "muon_learning_rate": 0.015,
    "weight_decay": 0.02,
    "schedule": "plateau",
    "warmup": 100,
}
TINY_RUNTIME = {"micro_batch": 120}
TINY_BY_ENCODING: dict[str, dict[str, Any]] = {
    "rows": {"attention": "bidirectional", "queries": 8, "batch_size": 60, "steps": 7_000},
    "tokens": {"look_back": True, "queries": 8, "batch_size": 20, "steps": 3_600},
}
LAPTOP_SIZES = ("nano", "micro", "mini")
LAPTOP = TINY | {"queries": 8, "batch_size": 40, "steps": 6_000, "log_every": 1_000, "further_configs": ()}
SMALL = TINY | {
    "configs": ("pairwise", "four_way"),
    "attention": "bidirectional",
    "queries": 12,
    "batch_size": 20,
    "steps": 6_000,
    "learning_rate": 5e-3,
    "muon_learning_rate": 8e-3,
    "weight_decay": 0.05,
    "dtype": "float32",
    "log_every": 1_000,
    "further_configs": ("shots", "transitions", "ambiguous"),
}
LAPTOP_TOKENS = {"row_window": True, "token_share": 0.025}


class DenseSettings(Shape):
    """What decides the model that a run trains from scratch, and how it is scored.

    `dense_settings` makes these from a size. The defaults here are those of the RouteBench paper's sizes.
    `TINY`, `SMALL` and `LAPTOP` hold those of the others. `Shape` describes the rest of the architecture.

    Args:
        encoding: tokens, a text model as in the RouteBench paper, or rows.
        experts: Make it a mixture of this many experts.
        top_k: The experts that work on a position.
        size: The name of the size that gave the defaults.
        configs: The streams to train on. Every regime of each has an equal share of a batch.
        generator: Changes to the episodes' generator and to the solvers.
        renderings: Each has an equal share of the episodes: one of `RENDERINGS`, or a template's id.
        shots: Support sizes, which take turns by the step. By default, the config's.
        queries: How many are asked on each support.
        loss: y, for the answers alone, or all, for every token.
        token_share: In training, the layers after the first get each y, the end of each query, and this
            share of the other tokens. It needs `row_window`. A model is always scored on every token.
        ablation: One of the RouteBench paper's changes to the training data.
        steps: Optimizer steps.
        batch_size: Episodes a step, over all processes.
        optimizer: adamw or muon.
        learning_rate: AdamW's. Beside Muon, it trains the embedding, the head, the norms and the routers.
        muon_learning_rate: Muon's, for the matrices of the blocks.
        weight_decay: For the matrices of the blocks.
        schedule: cosine, or plateau, which holds the rate and falls in a line over the last 70%.
        warmup: The steps over which the rate rises.
        balance_weight: The weight of Switch's load-balancing loss.
        dtype: float32, bfloat16, or auto, which is bfloat16 on a GPU that has it.
        log_every: The steps between two points of the result's curve.
        validation_rows: The episodes of each config that a point of the curve is scored on.
        test_rows: The episodes of each split that the final model is scored on.
        further_configs: Scored beside `pairwise` and its paired configs.

    Raises:
        pydantic.ValidationError: A value is out of range, or does not go with another.
    """

    size: str
    configs: tuple[str, ...] = Field(("pairwise",), min_length=1)
    generator: Settings = Settings()
    renderings: tuple[str, ...] = Field(("numeric",), min_length=1)
    shots: tuple[int, ...] = ()
    queries: int = Field(1, ge=1, le=256)
    loss: Literal["y", "all"] = "y"
    token_share: float = Field(1.0, gt=0, le=1)
    ablation: Ablation | None = None

    steps: int = Field(50_000, ge=1, le=10**7)
    batch_size: int = Field(120, ge=1, le=2**16)
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(gt=0, le=MAX_FACTOR)
    muon_learning_rate: float = Field(0.005, gt=0, le=MAX_FACTOR)
    weight_decay: float = Field(0.1, ge=0, le=MAX_FACTOR)
    schedule: Literal["cosine", "plateau"] = "cosine"
    warmup: int = Field(2_000, ge=0, le=10**7)
    balance_weight: float = Field(0.01, ge=0, le=MAX_FACTOR)
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"

    log_every: int = Field(500, ge=1)
    validation_rows: int = Field(600, ge=24, le=1_200)
    test_rows: int = Field(4_800, ge=120, le=4_800)
    further_configs: tuple[ExtraConfig, ...] = ("natural_language", "shots", "transitions")

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        for name in self.renderings:
            check_choice("rendering", name, [*RENDERINGS, *TEMPLATES])
        for name in ("configs", "renderings", "shots", "further_configs"):
            if len(set(getattr(self, name))) < len(getattr(self, name)):
                raise ValueError(f"{name} has an entry twice: remove one")
        if len({settings_for(config, self.generator).dimensions for config in self.configs}) > 1:
            raise ValueError("the configs differ in their dimensions, and a model reads one number of them")
        surface = self.ablation in NARROWED or self.renderings != ("numeric",)
        if self.encoding == "rows" and (surface or self.loss == "all"):
            raise ValueError(
                "a rows model sees no text, so renderings, the two surface ablations and loss on all tokens "
                "need the tokens encoding"
            )
        if self.ablation in NARROWED and self.renderings != ("numeric",):
            raise ValueError(f"{self.ablation} chooses the templates itself: leave renderings out")
        if self.row_window and not set(PROSE).isdisjoint(self.templates):
            raise ValueError(
                "a row of prose is longer than row_window: set it to false, and token_share to 1"
            )
        if self.token_share < 1 and not (self.row_window and self.layers > 1 and self.loss == "y"):
            raise ValueError("token_share needs row_window, two layers or more, and loss on y: set it to 1")
        return self

    @property
    def architecture(self) -> Architecture:
        data = settings_for(self.configs[0], self.generator)
        limit = data.shots // 2 if self.ablation == "truncated_support" else None
        shape = self.model_dump(include=set(Shape.model_fields))
        return Architecture(**shape, dimensions=data.dimensions, support_limit=limit)

    @property
    def templates(self) -> tuple[str, ...]:
        """A stream picks evenly among these, so a rendering with few templates repeats them."""
        if self.ablation in NARROWED:
            return NARROWED[self.ablation]
        groups = [RENDERINGS.get(name, (name,)) for name in self.renderings]
        share = math.lcm(*map(len, groups))
        return tuple(name for group in groups for name in group * (share // len(group)))

    def changes(self) -> dict[str, Any]:
        """As JSON data, what `dense_settings` needs besides the size to give these."""
        usual = dense_settings(self.size, encoding=self.encoding).model_dump(mode="json")
        usual["encoding"] = dense_settings(self.size).encoding
        values = self.model_dump(mode="json", exclude={"generator"})
        changes = {name: value for name, value in values.items() if value != usual[name]}
        generator = self.generator.model_dump(mode="json", exclude_unset=True)
        return changes | ({"generator": generator} if generator else {})


def dense_settings(size: str, **changes: Any) -> DenseSettings:
    """A size's defaults, under `changes`."""
    check_choice("size", size, SIZES)
    encoding = changes.get("encoding", "rows" if size in ("tiny", "small") else "tokens")
    check_choice("encoding", encoding, tuple(SIZES[size]["layers"]))
    shape = SIZES[size] | {"size": size, "encoding": encoding, "layers": SIZES[size]["layers"][encoding]}
    if size == "tiny":
        training = TINY | TINY_BY_ENCODING[encoding]
    elif size == "small":
        training = SMALL
    elif size in LAPTOP_SIZES:
        training = LAPTOP | (LAPTOP_TOKENS if encoding == "tokens" else {})
    else:  # `rows` is trained on its queries alone, so it gets more of them
        training = {"learning_rate": PAPER_RATES[size], "queries": 16 if encoding == "rows" else 1}
    return validate(DenseSettings, shape | training | changes, "Training settings")


def dense_runtime(size: str, **changes: Any) -> DenseRuntime:
    """A size's runtime, under `changes`."""
    return validate(
        DenseRuntime, ({} if size in PAPER_RATES else TINY_RUNTIME) | changes, "Training settings"
    )


class Mixture:
    """The training episodes of each step, which depend only on the settings, the seed and the step."""

    def __init__(self, settings: DenseSettings, seed: int) -> None:
        self.settings, self.seed = settings, seed
        generator = settings_for(settings.configs[0], settings.generator)
        self.shots = settings.shots or (generator.shots,)
        self._streams: dict[tuple[str, int, str | None], Stream] = {}
        self._regimes = {
            config: [
                group.rows[0][0] for group in cycle(config, "train", self._stream(config, shots).settings)
            ]
            for shots in self.shots  # making every stream now checks its settings
            for config in settings.configs
        }
        # Each regime of each config, sorted by solver family for the curriculum.
        self._turns = sorted(
            (generator.solvers.index(regime.route), regime.name, config)
            for config, regimes in self._regimes.items()
            for regime in {regime.name: regime for regime in regimes}.values()
        )

    def episodes(self, step: int) -> Episodes:
        turn, place = divmod(step, len(self.shots))
        shots, size = self.shots[place], self.settings.batch_size
        if self.settings.ablation in ("no_mixed_batches", "family_curriculum"):
            return self._unmixed(step, turn, shots)
        # The regimes of all the configs take turns, and the batch is the next `size` turns.
        configs = np.repeat(list(self._regimes), [len(regimes) for regimes in self._regimes.values()])
        rounds, ahead = divmod(turn * size, len(configs))
        parts = []
        for config, regimes in self._regimes.items():
            start = rounds * len(regimes) + int(np.sum(configs[:ahead] == config))
            if rows := int(np.sum(np.resize(np.roll(configs, -ahead), size) == config)):
                parts.append(self._stream(config, shots).take(start, rows))
        return Episodes.join(parts)

    def _unmixed(self, step: int, turn: int, shots: int) -> Episodes:
        """One regime a batch, or one family at a time. Over the run, each regime has its usual share."""
        if self.settings.ablation == "no_mixed_batches":
            chosen = [self._turns[turn % len(self._turns)]]
        else:
            family = self._turns[step * len(self._turns) // self.settings.steps][0]
            chosen = [entry for entry in self._turns if entry[0] == family]
        # Streams narrowed to one regime share their random numbers, so no two may use the same rows.
        size = self.settings.batch_size
        shares = np.array_split(np.arange(turn * size, (turn + 1) * size), len(chosen))
        return Episodes.join(
            [
                self._stream(config, shots, regime).take(rows[0], len(rows))
                for (_, regime, config), rows in zip(chosen, shares, strict=True)
                if len(rows)
            ]
        )

    def _stream(self, config: str, shots: int, regime: str | None = None) -> Stream:
        key = config, shots, regime
        if key not in self._streams:
            values = settings_for(config, self.settings.generator).model_dump() | {"shots": shots}
            self._streams[key] = Stream(
                config,
                self.seed,
                validate(Settings, values, f"Settings of {config} at {shots} shots"),
                templates=self.settings.templates,
                regimes=None if regime is None else [regime],
                queries=self.settings.queries,
            )
        return self._streams[key]
