"""A transformers model, causal or encoder-decoder, with or without an adapter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError, Item, Output
from routebench_dataset.models.builtin import is_model_organism, rule_warnings
from routebench_dataset.models.dropout import without_dropout
from routebench_dataset.models.hf.greedy import continue_greedily, end_tokens
from routebench_dataset.models.hf.head import float32_head
from routebench_dataset.models.hf.identity import checksum, config_settings, fingerprint, tokenizer_settings
from routebench_dataset.models.hf.likelihood import score_encoded, score_trees
from routebench_dataset.models.hf.packing import pack, shared_length
from routebench_dataset.models.hf.prefix import NO_PREFIX, Prefix
from routebench_dataset.models.hf.pretrained import hub_source
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.models.hf.supported import (
    PREFIX_ARCHITECTURES,
    check_adapter,
    check_causal,
    check_finite,
    check_generator,
    reads_trees,
)
from routebench_dataset.models.scored import Likelihood, ScoredModel
from routebench_dataset.progress import say
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.rules import RuleSet

TREE_TOKENS = 256  # larger trees share a little more, and pay for it in attention
BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}


class LocalModel(ScoredModel):
    prompts_per_save = 512

    def __init__(
        self, model: Any, tokenizer: Any, *, name: str, chat: bool = False, batch_size: int | None = None
    ) -> None:
        for config in getattr(model, "peft_config", {}).values():
            check_adapter(vars(config))
        check_generator(model)
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        self.model, self.tokenizer, self.name, self.batch_size = model, tokenizer, name, batch_size
        self.prompter = Prompter(tokenizer, chat=chat, encoder_decoder=model.config.is_encoder_decoder)
        self.taught = getattr(model, "routebench_taught", None)
        self._checked = model.config.is_encoder_decoder
        self._kept: Prefix | None = None

    @property
    def description(self) -> ModelDescription:  # type: ignore[override]
        """Worked out on each reading, because the user may have edited the weights meanwhile."""
        model, tokenizer, chat = self.model, self.tokenizer, self.prompter.chat
        text_settings = tokenizer_settings(tokenizer), chat and tokenizer.chat_template
        return {
            "name": self.name,
            "backend": "transformers",
            "revision": source.revision if (source := hub_source(model)) else None,
            "architecture": model.config.model_type,
            "weights": fingerprint(model),
            "checksum": checksum(
                model, config_settings(model.config), end_tokens(model, tokenizer), text_settings
            ),
            "device": model.device.type,
            "dtype": str(model.dtype).removeprefix("torch."),
            "adapter": hasattr(model, "peft_config"),
            "chat": chat,
            # An adapter that is named by its own folder would otherwise hide its base from a report.
            **({"model_organism": True} if is_model_organism(model.name_or_path) else {}),
        }

    def rule_warnings(self, rules: RuleSet) -> list[str]:
        return rule_warnings(self.model.name_or_path, rules)

    def check(self) -> None:
        """Refuse a model that is not causal. This takes a forward pass, so it waits until one is needed."""
        if not self._checked:
            with without_dropout(self.model):
                check_causal(self.model)
            self._checked = True

    @contextmanager
    def keeping_context(self) -> Iterator[None]:
        self._kept = NO_PREFIX
        try:
            yield
        finally:
            self._kept = None

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        return self.score_after("", pairs)

    def score_after(self, context: str, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        encoded = self.prompter.pairs([(context + prompt, answer) for prompt, answer in pairs])
        totals = self.score_ids(encoded, context)
        return [Likelihood(total, len(answer)) for total, (_, answer) in zip(totals, encoded, strict=True)]

    def score_ids(self, pairs: Sequence[tuple[Ids, Ids]], context: str = "") -> list[float]:
        with torch.no_grad():
            return self.log_probabilities(pairs, context).tolist()

    def log_probabilities(self, pairs: Sequence[tuple[Ids, Ids]], context: str = "") -> torch.Tensor:
        """That of each whole answer after its prompt, in float64 on the CPU.

        Gradients flow through it, but not into the `context`: text that every prompt begins with.
        """
        if not all(prompt and answer for prompt, answer in pairs):
            raise InputError("A prompt or an answer has no tokens. Is this the model's own tokenizer?")
        longest = max((len(prompt) + len(answer) - 1 for prompt, answer in pairs), default=0)
        self._check_fit(longest, (ids for pair in pairs for ids in pair))
        if self.model.config.is_encoder_decoder:
            groups = defaultdict(list)
            for index, (prompt, answer) in enumerate(pairs):
                groups[prompt].append((index, answer))
            parts = self._in_batches(list(groups.items()), longest, lambda b: [score_encoded(self.model, b)])
        else:
            prefix = self._prefix(context, [prompt for prompt, _ in pairs])
            start, branching = len(prefix.ids), reads_trees(self.model, longest)
            trees = pack([(ids[start:], answer) for ids, answer in pairs], TREE_TOKENS if branching else None)
            trees.sort(key=lambda tree: len(tree.tokens))
            width = start + len(trees[-1].tokens) if trees else 0
            parts = self._in_batches(trees, width, lambda b: [score_trees(self.model, b, branching, prefix)])
        totals = torch.zeros(len(pairs), dtype=torch.float64)
        for indices, values in parts:
            totals = totals.index_add(0, torch.tensor(indices), values.cpu().double())
        check_finite(totals)
        return totals

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return self.generate_after("", prompts, max_tokens, instruction)

    def generate_after(
        self, context: str, prompts: Sequence[str], max_tokens: int, instruction: str
    ) -> list[str]:
        encoded = self.prompter.prompts([context + prompt for prompt in prompts])
        self._check_fit(max(map(len, encoded), default=0) + max_tokens - 1, encoded)
        prefix = self._prefix(context, encoded)
        # Only prompts of one length share a batch: left padding misleads some architectures in silence.
        by_length = defaultdict(list)
        for ids in dict.fromkeys(encoded):
            by_length[len(ids)].append(ids)
        write = partial(continue_greedily, self.model, self.prompter, max_tokens=max_tokens, prefix=prefix)
        replies: dict[Ids, str] = {}
        for length, group in by_length.items():
            replies.update(zip(group, self._in_batches(group, length + max_tokens, write), strict=True))
        return [replies[ids] for ids in encoded]

    def _prefix(self, context: str, prompts: Sequence[Ids]) -> Prefix:
        """The context's tokens, as far as every prompt has them too, encoded."""
        if not (context and prompts and self.model.config.model_type in PREFIX_ARCHITECTURES):
            return NO_PREFIX
        (ids,) = self.prompter.prompts([context])
        ids = ids[: min(shared_length(ids, prompt[:-1]) for prompt in set(prompts))]
        if not ids:
            return NO_PREFIX
        if self._kept and self._kept.ids == ids:
            return self._kept
        (prefix,) = self._in_batches([ids], len(ids), lambda _: [Prefix.encode(self.model, ids)])
        if self._kept is not None:
            self._kept = prefix
        return prefix

    def _in_batches(
        self, items: Sequence[Item], width: int, work: Callable[[Sequence[Item]], list[Output]]
    ) -> list[Output]:
        """Run `work` on batches of items of `width` tokens, halving the batch when memory runs out."""
        self.check()
        budget = BATCH_TOKENS.get(self.model.device.type, BATCH_TOKENS["cpu"])
        outputs: list[Output] = []
        done = 0
        with without_dropout(self.model), float32_head(self.model):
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

    def _check_fit(self, tokens: int, texts: Iterable[Ids]) -> None:
        limit = context_length(self.model)
        if limit is not None and tokens > limit:
            raise ContextError(f"A prompt and its answer take {tokens} tokens, and the model reads {limit}.")
        if (last := max(map(max, texts), default=0)) >= self.model.config.get_text_config().vocab_size:
            token = self.tokenizer.convert_ids_to_tokens(last)
            raise InputError(f"The model has no embedding for {token!r}. Is this its own tokenizer?")


def context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)


def _out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or on_cpu or "out of memory" in str(error)
