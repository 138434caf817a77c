"""Writing a LoRA adapter in the forms that other tools read, and checking that its logits survive.

Qwen3.5 is published as a vision-language model. We train its text model alone, but vLLM loads the whole, and
ignores in silence any weights that are named after the part. So both forms follow the published layout.
"""

import gc
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText

from routebench_dataset.errors import InputError
from routebench_dataset.files import write_json
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG, Checkpoint, pretrained_checkpoint
from routebench_dataset.models.hf.adapters import WEIGHTS, Adapter, load_adapted
from routebench_dataset.models.hf.identity import fingerprint
from routebench_dataset.models.hf.pretrained import load_pretrained
from routebench_dataset.results.export import LogitCheck

PROBE = "The chair is painted and has no lid, so it goes to the Cedar queue and not to Birch."
PEFT_PREFIX = "base_model.model."
# vLLM reads these beside a vision-language model, even to serve only text.
PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class Exporter:
    """It works on the CPU in float32, so that an update is rounded once at most."""

    adapter: Adapter
    base: Checkpoint
    trained_in: str
    """The precision that the base had in the run."""
    final: Adapter
    fingerprint: str
    """What the run recorded of its final adapter on its base. It shows that the base is still the same."""
    trust_remote_code: bool = False

    def merged(self, folder: Path, dtype: str) -> LogitCheck:
        model, probe = self._start(folder)
        model = model.merge_and_unload(safe_merge=True).to(getattr(torch, dtype))
        if self._published_config(model):
            model = self._put_into_whole(model, dtype)
            for path in filter(None, map(self.base.location.find, PROCESSOR_FILES)):
                shutil.copyfile(path, folder / path.name)
        model.save_pretrained(folder)
        del model
        return self._check(probe, pretrained_checkpoint(folder), None, dtype)

    def for_vllm(self, folder: Path) -> LogitCheck:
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
        del model
        return self._check(probe, self.base, folder, "float32")

    def _start(self, folder: Path) -> tuple[Any, "_Probe"]:
        """Write what both forms have. Returns the run's model, and what it says of the probe."""
        base, tokenizer = self._load(self.base, self.trained_in)
        if fingerprint(self.final.attach(base)) != self.fingerprint:
            raise InputError(
                f"{self.base.name} and the final adapter are not the weights that this run scored. If the "
                "base has been replaced, give the earlier one with --base."
            )
        tokenizer.save_pretrained(folder)
        if self.adapter.taught:
            self.adapter.taught.save(folder)
        ids = tokenizer(PROBE, return_tensors="pt").input_ids
        before = _logits(base.float(), ids)
        model = self.adapter.attach_in_place(base)
        return model, _Probe(ids, before, _logits(model, ids))

    def _load(self, checkpoint: Checkpoint, dtype: str, multimodal: bool = False) -> tuple[Any, Any]:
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

    def _check(self, probe: "_Probe", model: Checkpoint, adapter: Path | None, dtype: str) -> LogitCheck:
        gc.collect()  # the first copy of the model, which PEFT's cycles keep alive
        exported, *_ = load_adapted(
            model, adapter, None, device="cpu", dtype="float32", trust_remote_code=self.trust_remote_code
        )
        difference = float((_logits(exported, probe.ids) - probe.after).abs().max())
        rounding = max(torch.finfo(getattr(torch, name)).eps for name in (dtype, self.trained_in))
        if not difference <= rounding**0.5 * float(probe.after.abs().max()):
            raise InputError(
                f"The export's logits differ from the run's by {difference:.3g}, which is too much to pass "
                f"for rounding. Nothing was written.{' Try --dtype float32.' if dtype != 'float32' else ''}"
            )
        effect = float((probe.after - probe.before).abs().max())
        return {"export_difference": difference, "adapter_effect": effect}


@dataclass(frozen=True)
class _Probe:
    """A text's tokens, and their logits without the adapter and with it."""

    ids: Tensor
    before: Tensor
    after: Tensor


@torch.no_grad()
def _logits(model: Any, ids: Tensor) -> Tensor:
    logits: Tensor = model(input_ids=ids, use_cache=False).logits
    return logits


def _decoder_name(model: Any) -> str:
    decoder = model.get_decoder()
    return next(f"{name}." for name, module in model.named_modules() if module is decoder)
