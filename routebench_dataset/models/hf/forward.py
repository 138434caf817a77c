"""The forward passes, each fast one beside the plain one that it must agree with: scores, then greedy text.

A category's questions differ in a few words. Laid out as a prefix tree, with a mask that lets each token see
only its ancestors, they take a fraction of the tokens and give the same logits. Documents that go before many
questions are encoded once, as a `Prefix`.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode

from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.models.hf.supported import check_finite, equal_but_for_rounding, rope_scale
from routebench_dataset.replies import CutReply, first_line

GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
KEPT_SETTINGS = ("bos_token_id", "decoder_start_token_id", "transformers_version", "_from_model_config")
HEAD_ROWS = 16_384  # cast at a time: a whole head in float32 can take gigabytes

Scores = tuple[Sequence[int], torch.Tensor]
"""Log-probabilities that keep their gradients, each with the index of the pair that it counts towards."""


@dataclass(frozen=True)
class Prefix:
    """The first tokens of many prompts, and the model's cache after them."""

    ids: Ids = ()
    cache: Any = None

    @classmethod
    def encode(cls, model: Any, ids: Ids) -> Self:
        with torch.no_grad():
            output = model(
                input_ids=torch.tensor([ids], device=model.device), use_cache=True, logits_to_keep=1
            )
        return cls(ids, output.cache)

    def inputs(self, rows: int) -> dict[str, Any]:
        """What lets a batch go on from here. Its padding must be on the right."""
        if not self.ids:
            return {}
        # A pass adds to its cache, and a linear-attention layer cannot take that back.
        cache = copy.deepcopy(self.cache)
        if rows > 1:
            cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
        return {"cache": cache, "use_cache": True}


NO_PREFIX = Prefix()


@dataclass
class Tree:
    """One row of a batch. Tokens are in depth-first order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    last_descendants: list[int] = field(default_factory=list)
    """Token j is an ancestor of token i, or i itself, exactly when j <= i <= last_descendants[j]."""
    reads: list[tuple[int, int, int]] = field(default_factory=list)
    """For each answer token: the index of its pair, the slot that predicts it, and the token."""


def pack(pairs: Sequence[tuple[Ids, Ids]], max_tokens: int | None) -> list[Tree]:
    """Lay out (prompt, answer) pairs in trees of up to `max_tokens`. With None, no tree branches."""
    inputs = [prompt + answer[:-1] for prompt, answer in pairs]
    trees: list[Tree] = []
    previous: Ids = ()
    path: list[int] = []
    # In sorted order, a sequence shares the most with the one before it.
    for index in sorted(range(len(pairs)), key=inputs.__getitem__):
        ids = inputs[index]
        shared = shared_length(previous, ids)
        extends = shared == len(previous)
        if not trees or not (extends or len(trees[-1].tokens) + len(ids) - shared <= (max_tokens or 0)):
            trees.append(Tree())
            shared = 0
        tree = trees[-1]
        path = path[:shared] + list(range(len(tree.tokens), len(tree.tokens) + len(ids) - shared))
        tree.tokens += ids[shared:]
        tree.depths += range(shared, len(ids))
        tree.last_descendants += path[shared:]
        for slot in path:
            tree.last_descendants[slot] = path[-1]
        prompt, answer = pairs[index]
        tree.reads += [(index, path[len(prompt) - 1 + k], token) for k, token in enumerate(answer)]
        previous = ids
    return trees


def shared_length(left: Ids, right: Ids) -> int:
    differences = (k for k, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))


def padded(rows: Sequence[Sequence[float]], value: float, device: Any = None) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value).to(device)


def score_plainly(model: Any, prompt: Ids, answer: Ids) -> torch.Tensor:
    """Each answer token's log-probability, with no batch, padding, tree or cache."""
    labels = torch.tensor([answer], device=model.device)
    if model.config.is_encoder_decoder:
        ids = torch.tensor([prompt], device=model.device)
        logits = model(input_ids=ids, labels=labels, use_cache=False).logits[0]
    else:
        logits = _last_logits(model, prompt + answer[:-1], len(answer))
    log_probs: torch.Tensor = logits.float().log_softmax(-1)
    return log_probs.gather(1, labels.T)[:, 0]


def _last_logits(model: Any, ids: Ids, count: int) -> torch.Tensor:
    """The logits after each of the last `count` tokens of one text. All of them could take gigabytes."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    kept = {"logits_to_keep": count} if "logits_to_keep" in inspect.signature(base.forward).parameters else {}
    output = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False, **kept)
    logits: torch.Tensor = output.logits[0, -count:]
    return logits


def score_trees(model: Any, trees: Sequence[Tree], branching: bool, prefix: Prefix) -> Scores:
    """The log-probability of each answer token. Every tree goes on from `prefix`."""
    device, start = model.device, len(prefix.ids)
    # Padding goes on the right, where no causal model can see it, and so needs no mask.
    inputs: dict[str, Any] = {"input_ids": padded([tree.tokens for tree in trees], 0, device)}
    inputs |= {"use_cache": False} | prefix.inputs(len(trees))
    if branching:
        slots = torch.arange(inputs["input_ids"].shape[1], device=device)
        last = padded([tree.last_descendants for tree in trees], 0, device).maximum(slots)
        hidden = (slots > slots[:, None]) | (slots[:, None] > last[:, None, None, :])
        mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill(hidden, torch.finfo(model.dtype).min)
        inputs["attention_mask"] = torch.nn.functional.pad(mask, (start, 0))
        inputs["position_ids"] = start + padded([tree.depths for tree in trees], 0, device)

    reads = [(pair, (row, slot), token) for row, tree in enumerate(trees) for pair, slot, token in tree.reads]
    places = {place: k for k, place in enumerate(dict.fromkeys(place for _, place, _ in reads))}
    log_probs = _logits_at(model, inputs, list(places)).float().log_softmax(-1)
    values = log_probs[[places[place] for _, place, _ in reads], [token for _, _, token in reads]]
    return [pair for pair, _, _ in reads], values


def _logits_at(model: Any, inputs: dict[str, Any], places: list[tuple[int, int]]) -> torch.Tensor:
    """The head is the largest matrix in a small model, so it gets only the states that are read."""
    rows, slots = map(list, zip(*places, strict=True))
    narrowed = False

    def narrow(head: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
        nonlocal narrowed
        narrowed = True
        return (args[0][rows, slots].unsqueeze(0),)

    with model.get_output_embeddings().register_forward_pre_hook(narrow):
        logits: torch.Tensor = model(**inputs).logits
    return logits[0] if narrowed else logits[rows, slots]


def score_encoded(model: Any, groups: Sequence[tuple[Ids, list[tuple[int, Ids]]]]) -> Scores:
    """Each answer's log-probability in an encoder-decoder model, which encodes each prompt once."""
    device = model.device
    mask = padded([[1] * len(prompt) for prompt, _ in groups], 0, device)
    input_ids = padded([prompt for prompt, _ in groups], 0, device)
    encoded = model.get_encoder()(input_ids=input_ids, attention_mask=mask).last_hidden_state
    rows = [row for row, (_, answers) in enumerate(groups) for _ in answers]
    pairs, answers = zip(*(answer for _, answers in groups for answer in answers), strict=True)
    labels = padded(answers, -100, device)
    output = model(
        encoder_outputs=(encoded[rows],), attention_mask=mask[rows], labels=labels, use_cache=False
    )
    losses = torch.nn.functional.cross_entropy(
        output.logits.float().transpose(1, 2), labels, reduction="none"
    )
    return pairs, -losses.sum(1)


@torch.no_grad()
def continue_plainly(model: Any, prompter: Prompter, batch: Sequence[Ids], max_tokens: int) -> list[str]:
    """Greedy text from a causal model, with a whole forward pass for each token and no cache."""
    ends, texts = end_tokens(model, prompter.tokenizer), []
    for prompt in batch:
        reply: list[int] = []
        while len(reply) < max_tokens and (prompter.chat or not _line_ended(prompter, reply)):
            logits = _last_logits(model, (*prompt, *reply), 1)
            check_finite(logits.amax())
            if (token := int(logits.argmax())) in ends:
                break
            reply.append(token)
        texts.append(_text(prompter, reply, max_tokens))
    return texts


@torch.no_grad()
def continue_greedily(
    model: Any, prompter: Prompter, batch: Sequence[Ids], max_tokens: int, prefix: Prefix
) -> list[str]:
    """Greedy text after prompts of one length that begin with `prefix`. Without chat, a reply is one line."""
    input_ids = torch.tensor(batch, device=model.device)
    start = 1 if model.config.is_encoder_decoder else input_ids.shape[1]
    ends = end_tokens(model, prompter.tokenizer)

    def replies(ids: torch.Tensor) -> list[list[int]]:
        # An end token need not be a special one, so skipping those is not enough.
        return [list(takewhile(lambda token: token not in ends, row)) for row in ids[:, start:].tolist()]

    def line_ended(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        return torch.tensor([_line_ended(prompter, reply) for reply in replies(ids)], device=ids.device)

    def finite(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        check_finite(logits.amax(-1))
        return logits

    pad = prompter.tokenizer.pad_token_id
    output = _generate(
        model,
        input_ids,
        max_new_tokens=max_tokens,
        eos_token_id=ends or None,
        pad_token_id=prompter.tokenizer.eos_token_id if pad is None else pad,
        logits_processor=[finite],
        stopping_criteria=[] if prompter.chat else [line_ended],
        **prefix.inputs(len(batch)),
    )
    return [_text(prompter, reply, max_tokens) for reply in replies(output)]


@torch.no_grad()
def generate_is_exact(model: Any) -> bool:
    """Whether `generate` gets the logits of a plain pass. For RoBERTa, it numbers the positions otherwise."""
    middle = model.config.get_text_config().vocab_size // 2
    prompt = tuple(range(middle, middle + 4))
    ids = torch.tensor([prompt], device=model.device)
    output = _generate(model, ids, max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    plain = score_plainly(model, prompt, tuple(output.sequences[0, len(prompt) :].tolist()))
    return equal_but_for_rounding(torch.cat(output.logits).log_softmax(-1).amax(-1), plain, model.dtype)


def keeps_scale(model: Any, length: int, max_tokens: int) -> bool:
    """Whether the rotary scale stays the same throughout a reply. If not, cached keys would go stale."""
    return rope_scale(model, length) == rope_scale(model, length + max_tokens - 1)


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """A chat model may end its turn with the tokenizer's end token, and its config list another."""
    listed = getattr(model, "generation_config", tokenizer).eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})


def _generate(model: Any, ids: torch.Tensor, **settings: Any) -> Any:
    # `generate` fills each setting that it is not given from the checkpoint, so each is given, as None.
    cleared = {
        name: None
        for name, value in model.generation_config.to_dict().items()
        if value is not None and name not in KEPT_SETTINGS
    }
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **cleared | GREEDY | settings)


def _line_ended(prompter: Prompter, reply: list[int]) -> bool:
    return "\n" in prompter.decode(reply).lstrip()


def _text(prompter: Prompter, reply: list[int], max_tokens: int) -> str:
    text = prompter.decode(reply).strip()
    if not prompter.chat:
        return first_line(text)
    return CutReply(text) if len(reply) == max_tokens else text


@contextmanager
def float32_head(model: Any) -> Iterator[None]:
    """Have a model in half precision give its logits in float32.

    bfloat16 has steps of 1/8 at a logit of 20, so a head in it makes ties, and can reverse two close choices.
    The weights stay as they are, and whatever an adapter or the model does to the logits still happens.
    """
    if model.dtype not in (torch.bfloat16, torch.float16):
        yield
        return
    head, inside = model.get_output_embeddings(), ExitStack()

    def enter(head: torch.nn.Module, args: tuple[Tensor, ...]) -> None:
        inside.enter_context(torch.autocast(args[0].device.type, enabled=False))
        inside.enter_context(_Float32Products())

    with (
        inside,
        head.register_forward_pre_hook(enter),
        head.register_forward_hook(lambda *_: inside.close(), always_call=True),
    ):
        yield


class _Float32Products(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (_float32_linear if func is linear else func)(*args, **kwargs or {})


def _float32_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    states = input.float()
    product = torch.cat([linear(states, rows.float()) for rows in torch.split(weight, HEAD_ROWS)], dim=-1)
    return product if bias is None else product + bias
