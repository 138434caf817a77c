"""The peak memory of a training step of the `paper` recipe, traced on tensors that hold no data.

python -m benchmarks.paper_memory

It needs no GPU. The peer is the same step with every activation kept. Tensors alone are counted, as a CPU
would make them: `make gpu` measures what a GPU and its allocator add.
"""

import sys
from functools import cache
from typing import Any
from weakref import WeakSet, finalize

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from transformers import AutoModelForCausalLM

from benchmarks.paper_shape import CARD_GIB, GIB, config_and_tokenizer, heaviest_run
from routebench_dataset.training.lora.objective import EncodedDocument, encode_documents, step_loss
from routebench_dataset.training.lora.trainer import _new_adapter as new_adapter


def put_on_cpu(model: torch.nn.Module) -> None:
    """As `to_empty`, except that tied weights stay tied."""

    @cache
    def twin(tensor: torch.Tensor) -> torch.Tensor:
        empty = torch.empty(tensor.shape, dtype=tensor.dtype)
        return (
            torch.nn.Parameter(empty, tensor.requires_grad)
            if isinstance(tensor, torch.nn.Parameter)
            else empty
        )

    for module in model.modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            setattr(module, name, twin(tensor))


class Tally(TorchDispatchMode):
    """Counts the bytes of each storage, from the operation that makes it until it is freed.

    torch's `MemTracker` fails on a model with frozen weights.
    """

    def __init__(self, held: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.storages: WeakSet[torch.UntypedStorage] = WeakSet()
        self.bytes = self.peak = 0
        tree_map_only(torch.Tensor, self._add, held)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        tree_map_only(torch.Tensor, self._add, result)
        return result

    def _add(self, tensor: torch.Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in self.storages:
            self.storages.add(storage)
            self._change(storage.nbytes())
            finalize(storage, self._change, -storage.nbytes())

    def _change(self, size: int) -> None:
        self.bytes += size
        self.peak = max(self.peak, self.bytes)


def peak_gib(model: Any, optimizer: torch.optim.Optimizer, documents: list[EncodedDocument]) -> float:
    with Tally([*model.parameters(), *model.buffers(), *optimizer.state.values()]) as tally:
        print(f"Weights and the optimizer's state: {tally.bytes / GIB:.1f} GiB", flush=True)
        with torch.autocast("cpu", torch.bfloat16):
            loss = step_loss(model, documents)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    return float(tally.peak / GIB)


def main() -> None:
    run = heaviest_run()
    config, tokenizer = config_and_tokenizer()
    documents = encode_documents(run.corpus.documents, tokenizer)
    with torch.device("meta"):
        base = AutoModelForCausalLM.from_config(config, dtype=run.base.dtype)
        model = new_adapter(base, run.settings)
    with FakeTensorMode(allow_non_fake_inputs=True):
        put_on_cpu(model)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        print(f"{base.num_parameters():,} parameters, and {sum(map(torch.numel, trained)):,} trained.")
        print(
            f"A step has {len(documents)} documents of up to {max(len(d.tokens) for d in documents)} tokens."
        )
        optimizer = torch.optim.AdamW(trained, fused=True)
        for parameter in trained:  # a step with no gradient makes the optimizer's state
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        optimizer.zero_grad()

        kept = peak_gib(model, optimizer, documents)
        print(f"With every activation kept: {kept:.1f} GiB", flush=True)
        if run.runtime.activation_checkpointing:
            model.activation_checkpointing_enable()
        peak = peak_gib(model, optimizer, documents)
    print(f"As the recipe has it: {peak:.1f} GiB, {peak / kept:.2f} of that. The target is {CARD_GIB} GiB.")
    sys.exit(peak > CARD_GIB)


if __name__ == "__main__":
    main()
