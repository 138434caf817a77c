"""The steps of a LoRA run. Each is split into passes here, so that one can be taken again in smaller ones."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from datasets import Dataset
from torch import Tensor

from routebench_dataset.errors import InputError
from routebench_dataset.progress import say
from routebench_dataset.training.lora.objective import EncodedDocument, step_loss
from routebench_dataset.training.trainer import ResumableTrainer

Documents = Sequence[EncodedDocument]


class LoraTrainer(ResumableTrainer):
    """The run goes once through `steps`. An example is a document's place in them.

    An entry of the log has `accumulation` if lack of memory made its step take more passes than were asked.
    """

    def __init__(self, model: Any, steps: Sequence[Documents], accumulation: int, **arguments: Any) -> None:
        self.steps, self.draws_at_random = steps, _has_dropout(model)
        self.asked_passes = self.passes = accumulation
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        super().__init__(
            model=model,
            train_dataset=Dataset.from_dict({"place": range(len(steps) * len(steps[0]))}),
            data_collator=lambda examples: {"places": [example["place"] for example in examples]},
            **arguments,
        )

    def training_step(self, model: Any, inputs: dict[str, list[int]], *_: Any) -> Tensor:
        size, device = len(self.steps[0]), self.args.device
        step = self.steps[inputs["places"][0] // size]
        documents = [step[place % size] for place in inputs["places"]]
        generator = torch if device.type == "cpu" else torch.get_device_module(device)
        random_state = generator.get_rng_state()
        while True:
            try:
                return self._backward_in_passes(model, documents, step)
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)):
                    raise
            # Outside the handler, whose traceback holds the failed pass's activations. That pass may have
            # added a part of its gradient to the earlier ones', so the whole step starts again.
            model.zero_grad()
            generator.set_rng_state(random_state)
            clear_device_cache(garbage_collection=True)
            self._split_further(len(documents))

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        if self.passes != self.asked_passes:
            logs["accumulation"] = self.passes
        super().log(logs, start_time)

    def _backward_in_passes(self, model: Any, documents: Documents, step: Documents) -> Tensor:
        size, losses = len(documents) // self.passes, []
        for start in range(0, len(documents), size):
            part = documents[start : start + size]
            if not self.draws_at_random:  # otherwise, skipping a document would change the others' dropout
                part = [document for document in part if not document.masked] or part[:1]
            with nullcontext() if start + size == len(documents) else self.accelerator.no_sync(model):
                # Processes average their gradients, and each holds a part of one sum.
                loss = step_loss(model, part, step) * int(self.accelerator.num_processes)
                self.accelerator.backward(loss)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _split_further(self, documents: int) -> None:
        problem = f"Step {self.state.global_step + 1} ran out of memory"
        if self.passes == documents:
            saving = self.args.activation_checkpointing
            mend = "Use a larger device" if saving else "Set activation_checkpointing"
            raise InputError(f"{problem}, even with one document a pass. {mend}.")
        if self.accelerator.num_processes > 1:  # the others may be waiting for this one's gradient
            raise InputError(f"{problem}. Raise accumulation, and the same command resumes.")
        self.passes = next(count for count in range(self.passes + 1, documents + 1) if documents % count == 0)
        say(f"{problem}. From here on, each step is split into {self.passes} passes.")

    def _clip_grad_norm(self, model: Any) -> Tensor:
        """The stock form walks through every module, which a small model's step would notice."""
        norm: Tensor = self.accelerator.clip_grad_norm_(self.trained, self.args.max_grad_norm)
        return norm


def _has_dropout(model: Any) -> bool:
    """In a layer of its own, or in a plain function call, where only the config shows it."""
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    config = model.config.get_text_config().to_dict()
    return any(rates) or any(value for name, value in config.items() if "drop" in name or "jitter" in name)
