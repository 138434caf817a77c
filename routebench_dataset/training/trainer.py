"""What every run shares on top of TRL's `SFTTrainer`: the device, resuming, progress and Muon."""

import math
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import parse_flag_from_env, patch_environment
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.pretrained import choose_device
from routebench_dataset.progress import progress, say
from routebench_dataset.training.checkpoints import RESUME, ResumeCheckpoints
from routebench_dataset.training.run import LISTENERS
from routebench_dataset.training.runtime import Runtime

BYTES_PER_TRAINED = 12  # at least: a weight, its gradient and one moment, in float32
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS, FEWER_STEPS = 5, 3
ADAMW_RMS = 0.2


class DivergedError(InputError):
    """The loss or its gradient stopped being a number."""


def process_device(name: str) -> str:
    """The device of this process: under `accelerate launch`, the GPU of its rank."""
    if name not in ("auto", "cpu", "cuda", "mps"):
        raise InputError(
            f"Cannot train on {name!r}. Choose cpu, cuda or mps, and a GPU by CUDA_VISIBLE_DEVICES."
        )
    kind = "cpu" if parse_flag_from_env("ACCELERATE_USE_CPU") else choose_device(name).type
    if PartialState(cpu=kind == "cpu").device.type != kind:  # accelerate keeps an earlier run's device
        AcceleratorState._reset_state(reset_partial_state=True)
    device = PartialState(cpu=kind == "cpu").device
    if name not in ("auto", device.type):
        raise InputError(
            f"Cannot train on {name}, since accelerate is set to {device.type}. "
            "Unset ACCELERATE_USE_CPU and ACCELERATE_TORCH_DEVICE."
        )
    return str(device).removesuffix(":0")


def device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def check_memory(parameters: int, device: torch.device, mend: str) -> None:
    """Before the weights are made: a system that overcommits would kill the process with no message."""
    if parameters * BYTES_PER_TRAINED > (total := device_bytes(device)):
        raise InputError(
            f"{parameters:,} trained weights, with their gradients and optimizer state, do not fit in the "
            f"{total / 2**30:.0f} GiB of {device}. {mend}"
        )


def trainer_config(folder: Path, runtime: Runtime, *, bf16: bool = False, **settings: Any) -> Any:
    """Data comes tokenized and in its final order, so the trainer may neither cut, pack nor shuffle it."""
    config = _config_in_precision(
        bf16,
        output_dir=str(folder / RESUME),
        use_cpu=process_device(runtime.device) == "cpu",
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        train_sampling_strategy="sequential",
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        logging_nan_inf_filter=False,
        save_steps=runtime.resume_every,
        save_total_limit=2,
        disable_tqdm=True,
        report_to="none",
        **settings,
    )
    config._n_gpu = min(config.n_gpu, 1)  # TRL refuses a single process that sees several GPUs
    return config


def _config_in_precision(bf16: bool, **arguments: Any) -> Any:
    """A run records its dtype, so accelerate's environment must not choose another."""
    precision, asked = "bf16" if bf16 else "no", os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("no", precision):
        say(f"Warning: accelerate's mixed precision, {asked}, is not used. The run's dtype decides.")
    with patch_environment(ACCELERATE_MIXED_PRECISION=precision):
        config = SFTConfig(bf16=bf16, **arguments)
    if not bf16:  # when accelerate compiles a model, it turns a GPU's float32 products into TF32
        config.torch_compile_backend = "no"
    return config


def schedule_arguments(name: str, steps: int, warmup: int, decay_share: float) -> dict[str, Any]:
    """`cosine`, or `plateau`, which holds the rate, then falls in a line over the last `decay_share`."""
    if name == "cosine":
        return {"lr_scheduler_type": "cosine", "warmup_steps": warmup}
    decay = max(1, min(round(decay_share * steps), steps - warmup))
    return {
        "lr_scheduler_type": "warmup_stable_decay",
        "warmup_steps": warmup,
        "lr_scheduler_kwargs": {"num_decay_steps": decay, "decay_type": "linear"},
    }


class ResumableTrainer(SFTTrainer):
    """Resumes only from a checkpoint that is intact, and stops on a loss that is not finite."""

    @cached_property
    def resume_checkpoints(self) -> ResumeCheckpoints:
        return ResumeCheckpoints(Path(self.args.output_dir).parent)

    @property
    def precision(self) -> str:
        return "bfloat16" if self.args.bf16 else "float32"

    def run(self, description: str) -> list[dict[str, Any]]:
        """Train, from the last intact checkpoint if there is one. Returns the log of the whole run."""
        if self.is_world_process_zero():
            self.resume_checkpoints.drop_damaged()
        self.accelerator.wait_for_everyone()
        done = max(self.resume_checkpoints.steps(), default=0)
        self.resume_checkpoints.check_precision(done, self.precision)
        self.remove_callback(PrinterCallback)
        with progress(description, self.args.max_steps, "step", done) as bar:
            self.add_callback(_ProgressCallback(bar))
            self.train(resume_from_checkpoint=str(self.resume_checkpoints.folder(done)) if done else None)
        return [entry for entry in self.state.log_history if "loss" in entry]

    def finish(self) -> None:
        """Remove the resume checkpoints. Call this once the final model is written."""
        self.accelerator.wait_for_everyone()
        if self.is_world_process_zero():
            self.resume_checkpoints.finish(self.state.global_step)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.state.global_step < self.args.max_steps:
            super()._save_checkpoint(model, trial)
            self.accelerator.wait_for_everyone()
            if self.is_world_process_zero():
                self.resume_checkpoints.seal(self.state.global_step, self.precision)

    def _send_telemetry(self) -> None:
        """TRL would report each run's model type and hardware to the Hub."""

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Cards are written from the results."""


class _ProgressCallback(TrainerCallback):
    """Moves the bar, calls the listeners, and stops a run that has diverged."""

    def __init__(self, bar: Any) -> None:
        self.bar = bar

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self.bar.update(state.global_step - self.bar.n)
            for listener in LISTENERS.get():
                listener.on_step(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        for name in ("loss", "grad_norm"):
            if not math.isfinite(logs.get(name, 0)):
                raise DivergedError(
                    f"The {name} is {logs[name]} at step {state.global_step}. Lower the rate."
                )
        if "loss" in logs:
            self.bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
            for listener in LISTENERS.get():
                listener.on_log(state.global_step, logs)


class MuonWithAdamW(torch.optim.AdamW):
    """Muon for the groups with `"muon": True`, and AdamW for the rest, as one optimizer.

    `torch.optim.Muon` orthogonalises one matrix at a time in bfloat16, which is slow on a CPU, and refuses a
    stack of experts. This one does all the matrices of a shape at once. With `"like_adamw": True`, a group's
    steps are about as large as AdamW's would be at the same rate, and are orthogonalised less exactly.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group.get("muon"):
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_shape[parameter.shape].append(parameter)
                for parameters in by_shape.values():
                    self._muon_step(parameters, group)
        return super().step(closure)

    def _muon_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        rate, decay, directions = group["lr"], group["weight_decay"], []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:  # AdamW reloads no state that lacks a step
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            directions.append(
                parameter.grad.lerp(state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
            )
            parameter.grad = None  # so that AdamW passes it by
        rows, columns = parameters[0].shape[-2:]
        scale, steps = max(1, rows / columns) ** 0.5, NEWTON_SCHULZ_STEPS
        if group.get("like_adamw"):
            scale, steps = ADAMW_RMS * max(rows, columns) ** 0.5, FEWER_STEPS
        for parameter, update in zip(
            parameters, _orthogonalised(torch.stack(directions), steps), strict=True
        ):
            parameter.mul_(1 - rate * decay).sub_(update, alpha=rate * scale)


def _orthogonalised(matrices: Tensor, steps: int = NEWTON_SCHULZ_STEPS) -> Tensor:
    """Each matrix with its singular values brought near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return _orthogonalised(matrices.mT, steps).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices.flatten(end_dim=-3)
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view_as(matrices)
