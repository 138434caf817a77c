"""What users may change about the generator and the solvers, at the two scales."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from routebench_dataset.files import StrPath, read_settings, validate

SUFFIX = "_tiny"
MAX_DIMENSIONS = 64
MAX_SHOTS = 256
# The defaults that a `_tiny` config changes.
TINY: dict[str, Any] = {
    "dimensions": 4,
    "shots": 16,
    "noise": 0.2,
    "nonzeros": (1, 1),
    "rank_fraction": 1.0,
    "cluster_spread": 0.1,
    "ridge_penalty": 0.1,
    "lasso_penalty": 0.03,
    "huber_threshold": 0.06,
    "huber_penalty": 0.05,
}

Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, ge=1e-4, le=100)]


class Settings(BaseModel):
    """The generator and the solver bank. Each field that is given replaces that default in any config.

    The defaults here are at the RouteBench paper's scale. `TINY` holds those of the `_tiny` configs.

    Args:
        dimensions: Of x.
        shots: The points in an episode's support.
        noise: The noise's standard deviation, where the signal's is 1.
        nonzeros: The fewest and the most non-zero weights of a sparse episode.
        outliers: The fewest and the most outliers of a heavy-tailed episode.
        rank_fraction: The share of the dimensions that x spans in the clean/heavy contrast.
        cluster_spread: The standard deviation of a point about its cluster's centre.
        normalise: Divide y by its root mean square over the support, so that its scale gives nothing away.
        ridge_penalty: The weight of ridge's L2 penalty.
        lasso_penalty: The weight of the lasso's L1 penalty.
        huber_threshold: The residual beyond which Huber's loss is linear.
        huber_penalty: The weight of Huber's L2 penalty.
        neighbours: The k of kNN.
        contrasts: The contrasts of every config but `four_way` and `transitions`.
        solvers: The bank, by name.

    Raises:
        pydantic.ValidationError: A field is unknown, is out of range or contradicts another.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    dimensions: Count = Field(default=24, le=MAX_DIMENSIONS)
    shots: Count = Field(default=32, ge=2, le=MAX_SHOTS)
    noise: float = Field(default=0.1, strict=True, ge=0, le=10)
    nonzeros: tuple[Count, Count] = (2, 4)
    outliers: tuple[Count, Count] = (1, 3)
    rank_fraction: float = Field(default=0.5, strict=True, gt=0, le=1)
    cluster_spread: float = Field(default=0.12, strict=True, gt=0, lt=1)
    normalise: bool = True

    ridge_penalty: Positive = 0.25
    lasso_penalty: Positive = 0.015
    huber_threshold: Positive = 0.03
    huber_penalty: Positive = 0.1
    neighbours: Count = 2

    contrasts: tuple[str, ...] = Field(default=("sparse_dense", "clean_heavy", "global_local"), min_length=1)
    solvers: tuple[str, ...] = Field(default=("ridge", "lasso", "huber", "knn"), min_length=2)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        given = self.model_dump(exclude_unset=True)
        for name in ("nonzeros", "outliers"):
            if name in given and given[name][0] > given[name][1]:
                raise ValueError(f"{name} is [fewest, most]: swap {list(given[name])}")
        # A field left out may yet take a `_tiny` default, so it is judged once the config is known.
        for name, limit in (("nonzeros", "dimensions"), ("outliers", "shots"), ("neighbours", "shots")):
            most = given.get(name, 0)
            most = most[1] if isinstance(most, tuple) else most
            if most > getattr(self, limit):
                raise ValueError(
                    f"{name} reaches {most}, but {limit} is {getattr(self, limit)}. "
                    f"Lower {name} or raise {limit}"
                )
        for name in ("contrasts", "solvers"):
            if len(set(getattr(self, name))) < len(getattr(self, name)):
                raise ValueError(f"{name} has a name twice: remove one")
        return self


SettingsLike = Settings | StrPath | None


def settings_for(config: str, settings: SettingsLike = None) -> Settings:
    """Resolve the settings of a config.

    Args:
        config: A key of `CONFIGS`.
        settings: Changes to its defaults, as a `Settings` or a TOML file.

    Returns:
        The settings, with every field filled in.

    Raises:
        InputError: The file cannot be read, or the changes are impossible at this config's scale.
    """
    if not isinstance(settings, Settings):
        settings = Settings() if settings is None else read_settings(settings, Settings)
    defaults = Settings().model_dump() | (TINY if is_tiny(config) else {})
    return validate(Settings, defaults | settings.model_dump(exclude_unset=True), f"Settings of {config}")


def is_tiny(config: str) -> bool:
    return config.endswith(SUFFIX)


def at_paper_scale(config: str) -> str:
    return config.removesuffix(SUFFIX)


def at_tiny_scale(config: str) -> str:
    return at_paper_scale(config) + SUFFIX


def at_scale_of(other: str, config: str) -> str:
    """`config`, tiny if `other` is."""
    return at_tiny_scale(config) if is_tiny(other) else at_paper_scale(config)
