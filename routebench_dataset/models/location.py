"""Where a checkpoint lives: a folder, or `OWNER/REPO[/SUBFOLDER][@REVISION]` on the Hub."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(/[\w.-]+)?)(/(?P<subfolder>[^@]+?))?/?(@(?P<revision>.+))?")


class UnavailableError(InputError):
    """A model is not on disk and cannot be downloaded."""


@dataclass(frozen=True)
class Location:
    root: str
    subfolder: str = ""
    revision: str | None = None

    @classmethod
    def parse(cls, name: StrPath) -> Self:
        if Path(name).is_dir():
            return cls(str(name))
        match = HUB_NAME.fullmatch(name) if isinstance(name, str) else None
        if match is None:
            raise UnavailableError(f"There is no folder {name}, and that is not a Hub id.")
        return cls(match["repo"], match["subfolder"] or "", match["revision"])

    def __truediv__(self, name: str) -> Self:
        return replace(self, subfolder=f"{self.subfolder}/{name}".strip("/"))

    def __str__(self) -> str:
        return (
            self.root
            + f"/{self.subfolder}" * bool(self.subfolder)
            + f"@{self.revision}" * bool(self.revision)
        )

    def find(self, file: str) -> Path | None:
        """A local copy of one file, or None if the checkpoint has no such file."""
        if Path(self.root).is_dir():
            path = Path(self.root, self.subfolder, file)
            return path if path.is_file() else None
        try:
            return Path(hf_hub_download(self.root, file, subfolder=self.subfolder, revision=self.revision))
        except RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise UnavailableError(f"{self} is not a folder, and it cannot be downloaded: {cause}") from None

    def require(self, file: str) -> Path:
        """A local copy of a file that the checkpoint must have."""
        if (path := self.find(file)) is None:
            raise InputError(f"{self} has no {file}.")
        return path

    @property
    def arguments(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        return {
            # An adapter records this name, and must find its base from any working folder.
            "pretrained_model_name_or_path": str(Path(self.root).absolute())
            if Path(self.root).is_dir()
            else self.root,
            "subfolder": self.subfolder,
            "revision": self.revision,
        }
