"""The base model of LoRA runs, and what is known of it. A process keeps both from one run to the next."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from routebench_dataset.data.load_texts import read_texts
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256, read_config
from routebench_dataset.models.builtin import local_folder
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, pretrained_checkpoint
from routebench_dataset.models.location import UnavailableError
from routebench_dataset.training.lora.settings import INITIAL
from routebench_dataset.training.runtime import Runtime

PERPLEXITY_ROWS = 2000


@dataclass(frozen=True)
class BaseModelSpec:
    name: str
    dtype: str


@lru_cache(maxsize=1)
def load_base(base: BaseModelSpec, runtime: Runtime) -> tuple[Any, Any]:
    """Once a worker. Runs share the weights, and none changes them."""
    from routebench_dataset.models.hf.pretrained import load_pretrained
    from routebench_dataset.training.trainer import process_device

    device = process_device(runtime.device)
    try:
        return load_pretrained(
            pretrained_checkpoint(base.name),
            device=device,
            dtype=base.dtype,
            trust_remote_code=runtime.trust_remote_code,
        )
    except (InputError, RuntimeError, MemoryError) as error:
        raise UnavailableError(str(error)) from error  # this stops a worker, where any other fails one run


@cache
def base_perplexity(base: BaseModelSpec, runtime: Runtime, text: str) -> tuple[float, int]:
    from routebench_dataset.models.hf.local import LocalModel
    from routebench_dataset.models.hf.perplexity import perplexity

    return perplexity(LocalModel(*load_base(base, runtime), name=base.name), general_texts(text))


@cache
def general_texts(source: str) -> list[str]:
    return [row["text"] for row in read_texts(source, PERPLEXITY_ROWS)]


def check_base_commit(base: BaseModelSpec, runtime: Runtime, run: Path) -> None:
    """A branch on the Hub can move while a run is stopped. The run's first adapter names the commit."""
    from routebench_dataset.models.hf.pretrained import hub_source

    source, config = hub_source(load_base(base, runtime)[0]), run / INITIAL / ADAPTER_CONFIG
    if source is None or not config.is_file():
        return
    try:
        earlier = read_config(config).get("revision")
    except InputError:  # with its first adapter damaged, the run starts again
        return
    if earlier not in (None, source.revision):
        raise InputError(
            f"{base.name} was at commit {earlier} when {run} began, and is now at {source.revision}. "
            "Remove the folder to train it on the new one. To keep to one commit, name it: MODEL@COMMIT."
        )


def release_base() -> None:
    """Free the base model. The next run reads it, and the general text, afresh."""
    for cached in (load_base, base_perplexity, general_texts):
        cached.cache_clear()


def local_identity(name: str) -> str | None:
    """What a key knows of a model in a folder: each weight file's size and end. See also `base_files`."""
    if (folder := local_folder(name)) is None:
        return None
    ends = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            size = path.stat().st_size
            file.seek(max(0, size - 65536))
            ends.append([size, file.read().hex()])
    return json_sha256(ends)[:16]
