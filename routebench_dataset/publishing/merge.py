"""Writing a LoRA adapter in the forms that other tools read, and checking that its logits survive.

Qwen3.5 is published as a vision-language model. We train its text model alone, but vLLM loads the whole, and
ignores in silence any weights that are named after the part. So both forms follow the published layout.
"""

import gc
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText

from routebench_dataset.errors import InputError
from routebench_dataset.files import write_json
from routebench_dataset.models.checkpoint import (
    ADAPTER_CONFIG,
    Checkpoint,
    Location,
    UnavailableError,
    pretrained_checkpoint,
)
from routebench_dataset.models.hf.adapters import WEIGHTS, Adapter
from routebench_dataset.models.hf.pretrained import load_pretrained
from routebench_dataset.models.identity import fingerprint
from routebench_dataset.release.upload import LICENCE_FILES
from routebench_dataset.training.results import LogitCheck

PROBE = "The chair is painted and has no lid, so it goes to the Cedar queue and not to Birch."
PEFT_PREFIX = "base_model.model."
# vLLM reads these beside a vision-language model, even to serve only text.
PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")
NOISE_MARGIN = 10  # how far a right export may be off, in multiples of the model's rounding noise
MOST_ROUNDED_AWAY = 0.1  # of the adapter's effect


@dataclass(frozen=True)
class Exporter:
    """Writes a run's adapter in one form or the other. In float32 on the CPU, it rounds once at most."""

    adapter: Adapter
    base: Checkpoint
    trained_in: str
    """The precision that the base had in the run."""
    final: Adapter
    fingerprint: str
    """What the run recorded of its final adapter on its base. It shows that the base is still the same."""
    trust_remote_code: bool = False

    @property
    def _allow(self) -> list[str] | None:
        """An early adapter only names its base, so a moved one is known by the run's fingerprint."""
        origin = self.final.record.base
        return None if origin and (origin.files or origin.weights) else ["other-base"]

    def merged(self, folder: Path, dtype: str) -> LogitCheck:
        """Write the base with the adapter merged into it."""
        model, probe = self._start(folder)
        _check_unshared(model)
        model = model.merge_and_unload(safe_merge=True)
        expected = probe.after
        if dtype != "float32":  # the merge is checked first, so that rounding cannot hide a fault in it
            probe.check(model, expected)
            _round_weights(model, dict.fromkeys(model.state_dict(), getattr(torch, dtype)))
            expected = _logits(model, probe.ids)
            probe.check_rounding(expected, dtype)
            model.to(getattr(torch, dtype))
        if self._published_config(model):
            model = self._put_into_whole(model, dtype)
            for path in filter(None, map(self.base.location.find, PROCESSOR_FILES)):
                shutil.copyfile(path, folder / path.name)
        model.save_pretrained(folder)
        self.adapter.record.save(folder)
        with suppress(UnavailableError):  # offline. The card still points to the base's licence
            for path in filter(None, map(self.base.location.find, LICENCE_FILES)):
                shutil.copyfile(path, folder / path.name)
        del model
        return probe.check(self._load(pretrained_checkpoint(folder), "float32")[0], expected)

    def for_vllm(self, folder: Path) -> LogitCheck:
        """Write the adapter, with the keys that vLLM expects."""
        if self.adapter.config.get("modules_to_save"):
            raise InputError(
                "This run trained the embedding and the head, and vLLM refuses an adapter that holds them. "
                "Export it with --format merged."
            )
        if self.base.builtin and self.base.builtin.make:
            raise InputError(f"{self.base.name} has no files for vLLM to load. Export with --format merged.")
        model, probe = self._start(folder)
        weights, config = load_file(self.adapter.folder / WEIGHTS), dict(self.adapter.config)
        if published := self._published_config(model):
            with torch.device("meta"):
                whole = AutoModelForImageTextToText.from_config(published)
            part, inside = (PEFT_PREFIX + _decoder_name(one) for one in (model.get_base_model(), whole))
            weights = {name.replace(part, inside, 1): weight for name, weight in weights.items()}
            config["target_modules"] = sorted({name.rpartition(".")[2] for name in config["target_modules"]})
        save_file(weights, folder / WEIGHTS, {"format": "pt"})
        write_json(folder / ADAPTER_CONFIG, config)
        self.adapter.record.save(folder)
        del model
        written = Adapter.read(Location(str(folder)))
        base = self._base_as_trained(written.multimodal)
        return probe.check(written.attach_in_place(base, self._allow), probe.after)

    def _start(self, folder: Path) -> tuple[Any, "_Probe"]:
        """Write what both forms have. Returns the run's model, and what it says of the probe."""
        base, tokenizer = self._load(self.base, self.trained_in)
        if fingerprint(self.final.attach(base, self._allow)) != self.fingerprint:
            raise InputError(
                f"{self.base.name} and the final adapter are not the weights that this run scored. If the "
                "base has been replaced, give the earlier one with --base."
            )
        tokenizer.save_pretrained(folder)
        ids = tokenizer(PROBE, return_tensors="pt").input_ids
        if self.trained_in != "float32":
            del base
            base = self._base_as_trained()
        before = _logits(base, ids)
        model = self.adapter.attach_in_place(base, self._allow)
        after = _logits(model, ids)
        return model, _Probe(ids, before, after, _rounding_noise(model, ids, after))

    def _base_as_trained(self, multimodal: bool = False) -> Any:
        """In float32, with the run's rounding. A cast would also round the buffers that no file stores."""
        stored = self._load(self.base, self.trained_in, multimodal)[0].state_dict()
        precisions = {name: weight.dtype for name, weight in stored.items()}
        del stored
        base, _ = self._load(self.base, "float32", multimodal)
        _round_weights(base, precisions)
        return base

    def _load(self, checkpoint: Checkpoint, dtype: str, multimodal: bool = False) -> tuple[Any, Any]:
        gc.collect()  # the last copy of the model, which PEFT's cycles keep alive
        trust = self.trust_remote_code
        return load_pretrained(
            checkpoint, device="cpu", dtype=dtype, trust_remote_code=trust, multimodal=multimodal
        )

    def _published_config(self, model: Any) -> Any:
        """That of the vision-language model which `model` is the text part of, if it is one."""
        if self.base.builtin:
            return None
        config = AutoConfig.from_pretrained(
            **self.base.location.arguments, trust_remote_code=self.trust_remote_code
        )
        return None if config.model_type == model.config.model_type else config

    def _put_into_whole(self, part: Any, dtype: str) -> Any:
        whole, _ = self._load(self.base, dtype, multimodal=True)
        whole.get_decoder().load_state_dict(part.get_decoder().state_dict())
        whole.get_output_embeddings().load_state_dict(part.get_output_embeddings().state_dict())
        return whole


@dataclass(frozen=True)
class _Probe:
    """A text's tokens, and their logits without the adapter and with it."""

    ids: Tensor
    before: Tensor
    after: Tensor
    noise: float

    @property
    def effect(self) -> float:
        return _gap(self.after, self.before)

    def check(self, model: Any, expected: Tensor) -> LogitCheck:
        logits = _logits(model, self.ids)
        most = torch.finfo().eps ** 0.5 * float(expected.abs().max())  # however noisy the model is
        if not (gap := _gap(logits, expected)) <= min(NOISE_MARGIN * self.noise, most):
            raise InputError(
                f"The export's logits differ from the run's by {gap:.3g}, which is too much to pass for "
                "rounding. Nothing was written. Use the run's adapter with PEFT instead."
            )
        return {"export_difference": _gap(logits, self.after), "adapter_effect": self.effect}

    def check_rounding(self, logits: Tensor, dtype: str) -> None:
        if not (gap := _gap(logits, self.after)) <= MOST_ROUNDED_AWAY * self.effect:
            raise InputError(
                f"Rounding to {dtype} moves the logits by {gap:.3g}, and the adapter moves them by "
                f"{self.effect:.3g}, so the export would not be the run. Leave out --dtype, for float32."
            )


def _check_unshared(model: Any) -> None:
    """An update that is added to a weight reaches every layer that uses the weight."""
    users: defaultdict[int, dict[Any, str]] = defaultdict(dict)
    for name, weight in model.named_parameters(remove_duplicate=False):
        layer, adapted, _ = name.partition(".base_layer.")
        if name.endswith(".weight") and weight.numel():
            users[weight.data_ptr()][model.get_submodule(layer) if adapted else None] = layer
    if shared := next((layers for layers in users.values() if len(layers) > 1), None):
        first, second, *_ = (name.removeprefix(PEFT_PREFIX) for name in shared.values())
        raise InputError(
            f"{first} and {second} share a weight but not an update, so no merged model gives the run's "
            "answers. Use the run's adapter with PEFT, or export it with --format vllm."
        )


def _round_weights(model: Any, precisions: Mapping[str, torch.dtype]) -> None:
    """Give float32 weights the values that they have in other precisions."""
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            weight.copy_(weight.to(precisions.get(name, weight.dtype)))


@torch.no_grad()
def _rounding_noise(model: Any, ids: Tensor, logits: Tensor) -> float:
    """How far the logits move when every weight's last bit does. Models differ in this a hundredfold."""

    def nudge(towards: float) -> None:
        for weight in model.parameters():
            weight.nextafter_(torch.tensor(towards))

    nudge(torch.inf)
    noise = _gap(_logits(model, ids), logits)
    nudge(-torch.inf)
    return max(noise, torch.finfo().eps * float(logits.abs().max()))


def _gap(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().max())


@torch.no_grad()
def _logits(model: Any, ids: Tensor) -> Tensor:
    logits: Tensor = model(input_ids=ids, use_cache=False).logits
    return logits


def _decoder_name(model: Any) -> str:
    decoder = model.get_decoder()
    return next(f"{name}." for name, module in model.named_modules() if module is decoder)
