"""A transformers model, causal or encoder-decoder, with or without an adapter."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError, Item, Output, first_line
from routebench_dataset.models.builtin import rule_warnings
from routebench_dataset.models.hf.likelihood import reads_trees, score_encoded, score_trees
from routebench_dataset.models.hf.packing import pack
from routebench_dataset.models.hf.pretrained import hub_source
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.models.scored import Likelihood, ScoredModel
from routebench_dataset.progress import say
from routebench_dataset.rules import RuleSet

TREE_TOKENS = 256  # larger trees share a little more, and pay for it in attention
BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}


class LocalModel(ScoredModel):
    prompts_per_save = 512

    def __init__(
        self, model: Any, tokenizer: Any, *, name: str, chat: bool = False, batch_size: int | None = None
    ) -> None:
        if any(config.is_prompt_learning for config in getattr(model, "peft_config", {}).values()):
            raise InputError(
                "Prompt-tuning and prefix-tuning adapters cannot be scored. LoRA and its kin can."
            )
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        self.model, self.tokenizer, self.batch_size = model, tokenizer, batch_size
        self.prompter = Prompter(tokenizer, chat=chat, encoder_decoder=model.config.is_encoder_decoder)
        self.taught = getattr(model, "routebench_taught", None)
        self.description = {
            "name": name,
            "backend": "transformers",
            "revision": source.revision if (source := hub_source(model)) else None,
            "architecture": model.config.model_type,
            "weights": fingerprint(model),
            "device": model.device.type,
            "dtype": str(model.dtype).removeprefix("torch."),
            "adapter": hasattr(model, "peft_config"),
            "chat": chat,
        }

    def rule_warnings(self, rules: RuleSet) -> list[str]:
        return rule_warnings(self.model.name_or_path, rules)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        encoded = self.prompter.pairs(pairs)
        totals = self.score_ids(encoded)
        return [Likelihood(total, len(answer)) for total, (_, answer) in zip(totals, encoded, strict=True)]

    def score_ids(self, pairs: Sequence[tuple[Ids, Ids]]) -> list[float]:
        with torch.no_grad():
            return self.log_probabilities(pairs).tolist()

    def log_probabilities(self, pairs: Sequence[tuple[Ids, Ids]]) -> torch.Tensor:
        """That of each whole answer after its prompt, in float64 on the CPU. Gradients flow through it."""
        if not all(prompt and answer for prompt, answer in pairs):
            raise InputError("A prompt or an answer has no tokens. Is this the model's own tokenizer?")
        longest = max((len(prompt) + len(answer) - 1 for prompt, answer in pairs), default=0)
        self._check_context(longest)
        if self.model.config.is_encoder_decoder:
            groups = defaultdict(list)
            for index, (prompt, answer) in enumerate(pairs):
                groups[prompt].append((index, answer))
            parts = self._in_batches(list(groups.items()), longest, lambda b: [score_encoded(self.model, b)])
        else:
            branching = reads_trees(self.model, longest)
            trees = sorted(pack(pairs, TREE_TOKENS if branching else None), key=lambda tree: len(tree.tokens))
            width = len(trees[-1].tokens) if trees else 0
            parts = self._in_batches(trees, width, lambda batch: [score_trees(self.model, batch, branching)])
        totals = torch.zeros(len(pairs), dtype=torch.float64)
        for indices, values in parts:
            totals = totals.index_add(0, torch.tensor(indices), values.cpu().double())
        return totals

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        encoded = self.prompter.prompts(prompts)
        self._check_context(max(map(len, encoded), default=0) + max_tokens - 1)
        # Only prompts of one length share a batch: left padding misleads some architectures in silence.
        by_length = defaultdict(list)
        for ids in dict.fromkeys(encoded):
            by_length[len(ids)].append(ids)
        replies: dict[Ids, str] = {}
        for length, group in by_length.items():
            texts = self._in_batches(
                group, length + max_tokens, lambda batch: self._continue(batch, max_tokens)
            )
            replies.update(zip(group, texts, strict=True))
        return [replies[ids] for ids in encoded]

    @torch.no_grad()
    def _continue(self, batch: Sequence[Ids], max_tokens: int) -> list[str]:
        input_ids = torch.tensor(batch, device=self.model.device)
        start = 1 if self.model.config.is_encoder_decoder else input_ids.shape[1]
        chat, pad = self.prompter.chat, self.tokenizer.pad_token_id
        # A chat model may end its turn with the tokenizer's end token, and its config list another.
        listed = self.model.generation_config.eos_token_id
        ends = {*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id} - {None}

        def decode(ids: torch.Tensor) -> list[str]:
            # An end token need not be a special one, so skipping those is not enough.
            rows = [list(takewhile(lambda token: token not in ends, row)) for row in ids[:, start:].tolist()]
            return [self.tokenizer.decode(row, skip_special_tokens=True) for row in rows]

        def line_ended(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            return torch.tensor(
                [not chat and "\n" in text.lstrip() for text in decode(ids)], device=ids.device
            )

        output = self.model.generate(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=max_tokens,
            stopping_criteria=[line_ended],
            pad_token_id=self.tokenizer.eos_token_id if pad is None else pad,
            eos_token_id=sorted(ends) or None,
            use_cache=True,
            # Plain greedy search, whatever the checkpoint's own defaults.
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            min_length=0,
            min_new_tokens=None,
        )
        return [text.strip() if chat else first_line(text) for text in decode(output)]

    def _in_batches(
        self, items: Sequence[Item], width: int, work: Callable[[Sequence[Item]], list[Output]]
    ) -> list[Output]:
        """Run `work` on batches of items of `width` tokens, halving the batch when memory runs out."""
        budget = BATCH_TOKENS.get(self.model.device.type, BATCH_TOKENS["cpu"])
        outputs: list[Output] = []
        done = 0
        with _without_dropout(self.model):
            while done < len(items):
                batch = items[done : done + (self.batch_size or max(1, budget // width))]
                try:
                    outputs += work(batch)
                    done += len(batch)
                except (RuntimeError, MemoryError) as error:
                    if not _out_of_memory(error):
                        raise
                    if len(batch) == 1:
                        raise InputError("Out of memory on a single prompt. Try --dtype bfloat16.") from None
                    self.batch_size = len(batch) // 2
                    say(f"Out of memory: the batch shrinks to {self.batch_size}.")
        return outputs

    def _check_context(self, tokens: int) -> None:
        limit = context_length(self.model)
        if limit is not None and tokens > limit:
            raise ContextError(f"A prompt and its answer take {tokens} tokens, and the model reads {limit}.")


def context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)


def fingerprint(model: torch.nn.Module) -> str:
    """Tells two sets of weights apart from a sample of each tensor, which is quick at any size."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            sample = parameter.detach().flatten()[:: parameter.numel() // 1021 | 1]
            digest.update(sample.float().cpu().numpy().tobytes())
    for module in model.modules():
        if isinstance(module, BaseTunerLayer):  # the same weights can be scaled, or switched off
            state = getattr(module, "scaling", None), module.active_adapters, module.disable_adapters
            digest.update(repr(state).encode())
    return digest.hexdigest()[:16]


def _out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or on_cpu or "out of memory" in str(error)


@contextmanager
def _without_dropout(model: torch.nn.Module) -> Iterator[None]:
    """Afterwards the user's model is as it was."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
