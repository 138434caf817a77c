"""From whatever a user names as MODEL to the interface in `base`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any, TypedDict, Unpack

from routebench_dataset.errors import InputError, check_choice, require
from routebench_dataset.files import StrPath
from routebench_dataset.models.api.function import FunctionModel
from routebench_dataset.models.base import Model, Regressor


class ModelOptions(TypedDict, total=False):
    adapter: StrPath | None
    """Put on the model. If the model is itself an adapter, its base is found instead."""
    tokenizer: Any
    """For a loaded model whose tokenizer cannot be found by its name."""
    chat: bool
    device: str
    dtype: str
    batch_size: int | None
    trust_remote_code: bool
    base_url: str | None


def load_model(model: Any, **options: Unpack[ModelOptions]) -> Model | Regressor:
    for option in options:
        check_choice("option", option, ModelOptions.__annotations__)
    given = {name for name, value in options.items() if value not in (None, False, "auto")}

    def only(kind: str, *allowed: str) -> None:
        if unused := sorted(given - set(allowed)):
            raise InputError(f"{unused[0]} does not apply to {kind}. Leave it out.")

    if isinstance(model, Model | Regressor):
        only("a model that is ready to be asked")
        return model
    if base_url := options.get("base_url"):
        from routebench_dataset.models.api.server import ServerModel

        only("a model on a server", "base_url", "chat")
        return ServerModel(str(model), base_url, chat=options.get("chat", False))
    if isinstance(model, str) and model.startswith("anthropic:"):
        from routebench_dataset.models.api.claude import AnthropicModel

        only("an Anthropic model", "chat")
        return AnthropicModel(model.removeprefix("anthropic:"))
    if isinstance(model, str) and model.startswith("python:"):
        model = _import(model.removeprefix("python:"))
    if hasattr(model, "config") and hasattr(model, "generate"):
        only("a loaded model", "adapter", "tokenizer", "chat", "batch_size", "trust_remote_code")
        return _local(model, options)
    if callable(model):
        only("a Python callable")
        return FunctionModel(model)
    if not isinstance(model, str | Path):
        raise InputError(
            f"Cannot ask a {type(model).__name__}. Give a name, a generative model or a callable."
        )

    require("train")
    from routebench_dataset.models.dense import find_dense

    if dense := find_dense(model, device=options.get("device", "auto"), dtype=options.get("dtype", "auto")):
        only("a model trained on RouteBench", "device", "dtype")
        return dense
    return _local(model, options)


def _local(model: Any, options: ModelOptions) -> Model:
    from routebench_dataset.models.hf.adapters import load_adapted
    from routebench_dataset.models.hf.local import LocalModel

    loaded, tokenizer, name = load_adapted(
        model,
        options.get("adapter"),
        options.get("tokenizer"),
        device=options.get("device", "auto"),
        dtype=options.get("dtype", "auto"),
        trust_remote_code=options.get("trust_remote_code", False),
    )
    chat, batch_size = options.get("chat", False), options.get("batch_size")
    return LocalModel(loaded, tokenizer, name=name, chat=chat, batch_size=batch_size)


def _import(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name!r} as MODULE:FUNCTION: {error}.") from None
