"""A model's name, resolved once into what it is and where its files are. The loaders take the result."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from routebench_dataset.errors import check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.builtin import BUILTINS, PREFIX, Builtin, local_folder
from routebench_dataset.models.location import Location, UnavailableError

Kind = Literal["dense", "adapter", "pretrained"]

DENSE_RECORD = "dense.json"
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
# The file that gives each kind away. With neither, a checkpoint is taken for a stock pretrained model.
MARKERS: dict[Kind, str] = {"dense": DENSE_RECORD, "adapter": ADAPTER_CONFIG}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """As it was given."""
    kind: Kind
    location: Location
    """The folder with the weights: for a run, its final model. A model that is made has no files there."""
    builtin: Builtin | None = None

    def pinned(self) -> Self:
        """With all its files from one commit, if it is on the Hub."""
        return self if self.builtin else replace(self, location=self.location.pinned())


def resolve_checkpoint(name: StrPath) -> Checkpoint:
    """A `builtin:` name, a folder or a Hub id, of any kind. This may ask the Hub which files it has."""
    checkpoint = pretrained_checkpoint(name).pinned()
    if checkpoint.builtin and checkpoint.builtin.make:
        return checkpoint
    failure = None
    for kind, marker in MARKERS.items():
        try:
            if location := find_marked(checkpoint.location, marker):
                return replace(checkpoint, kind=kind, location=location)
        except UnavailableError as error:
            failure = error
    # Whatever cached a whole model's config would have cached an adapter's too, had there been one.
    if failure and not checkpoint.location.cached(CONFIG):
        raise failure
    return checkpoint


def pretrained_checkpoint(name: StrPath) -> Checkpoint:
    """A name that must mean a pretrained model, as an adapter's base does. This needs no network."""
    if not str(name).startswith(PREFIX):
        return Checkpoint(str(name), "pretrained", Location.parse(local_folder(name) or name))
    check_choice("built-in model", str(name), BUILTINS)
    builtin = BUILTINS[str(name)]
    return Checkpoint(str(name), "pretrained", Location(str(builtin.folder or name)), builtin)


def find_marked(root: Location, marker: str) -> Location | None:
    """Whichever has the file `marker`: `root` itself or, if that is a run, its final model."""
    return next((place for place in (root, root / FINAL_MODEL) if place.find(marker)), None)
