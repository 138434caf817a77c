"""Hooking each kind of model: our dense regressors, Hugging Face decoders, and users' torch modules."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from routebench_dataset.episodes import parse_answer
from routebench_dataset.episodes.batch import EpisodeBatch
from routebench_dataset.episodes.prompts import row_prompts
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.interpret.hooks import (
    Announce,
    Ask,
    Encoded,
    HookedModel,
    HookedRegressor,
    Places,
    Row,
    Site,
    hook_state,
)
from routebench_dataset.models.base import Model, Regressor
from routebench_dataset.models.callables import ArrayFunction
from routebench_dataset.models.dense.encoding import SUPPORT, Batch
from routebench_dataset.models.dense.lean import is_exact, query_states
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.hf.local import LocalModel, context_length
from routebench_dataset.models.hf.prompting import Ids
from routebench_dataset.statistics import Floats

ATTENTION_NAMES = ("self_attn", "attn", "attention", "linear_attn")
SAMPLE = 7  # episodes; few lengths equal it, so the episodes' axis can be told from the positions'


def hook_model(
    model: Model | Regressor, answer_tokens: int, layers: Sequence[str] | None = None
) -> HookedModel:
    """`answer_tokens` is for a language model, and `layers` for a user's torch module."""
    if isinstance(model, ArrayFunction) and model.module is not None:
        return HookedModule(model, layers)
    if layers is not None:
        raise InputError(
            "Layers are named only for a torch module that answers from arrays, as "
            "forward(support_x, support_y, query_x). Leave them out."
        )
    if isinstance(model, DenseRegressor):
        return HookedDense(model)
    if isinstance(model, LocalModel) and not model.model.config.is_encoder_decoder:
        return HookedLanguageModel(model, answer_tokens)
    raise InputError(
        "Interpretability needs a decoder's weights: one of our models, one like Llama or GPT-2, or a torch "
        "module that answers from arrays, as forward(support_x, support_y, query_x)."
    )


class HookedDense(HookedRegressor):
    """All of an episode's queries share one sequence, and each answer is read where its state is."""

    sequential = True

    def __init__(self, model: DenseRegressor) -> None:
        super().__init__(sites_of(_find_blocks(model.backbone)))
        self.model, self.description, self.default_config = model, model.description, model.default_config

    def prepare(self, rows: Sequence[Row], extra_queries: bool) -> Encoded:
        model, batch = self.model, self.model.encode(rows, extra_queries)

        def answer(episodes: Tensor) -> Tensor:
            part = Batch(*(tensor[episodes] for tensor in batch))
            with torch.autocast(model.device.type, model.dtype, model.dtype != torch.float32):
                hidden = model.network(part).last_hidden_state
            return model.network.decode(part.at_queries(hidden))

        def shortcut(episodes: Tensor, hidden: Tensor, layer: int) -> Tensor:
            part = Batch(*(tensor[episodes] for tensor in batch))
            return model.network.decode(query_states(model.network, part, hidden, layer))

        lean = (
            model.dtype == torch.float32 and not model.architecture.experts and is_exact(model.network, batch)
        )
        return Encoded(answer, batch.queries, batch.segments == SUPPORT, shortcut if lean else None)

    def untrained(self, seed: int) -> Self:
        return type(self)(self.model.untrained(seed))


class HookedLanguageModel(HookedModel):
    """Each query is a prompt, with its state at the last token. The model then writes on, unpatched."""

    def __init__(self, model: LocalModel, answer_tokens: int) -> None:
        super().__init__(sites_of(_find_blocks(model.model)))
        model.check()  # now, before any hook can see its forward pass
        self.model, self.description, self.answer_tokens = model, model.description, answer_tokens

    def prepare(self, rows: Sequence[Row], extra_queries: bool) -> Ask:
        prompts = [prompt for row in rows for prompt in row_prompts(row, extra_queries)]
        # `generate` batches prompts as it likes, so each is known by its tokens as it goes in. It would ask
        # two with the same tokens only once, so the second waits for another round.
        rounds: dict[int, dict[Ids, int]] = defaultdict(dict)
        repeats: Counter[Ids] = Counter()
        for slot, ids in enumerate(self.model.prompter.prompts(prompts)):
            rounds[repeats[ids]][ids] = slot
            repeats[ids] += 1

        def ask(announce: Announce) -> Floats:
            answers = np.empty(len(prompts))
            for slots in rounds.values():
                locate = partial(_locate, slots, announce)
                with self.model.model.get_input_embeddings().register_forward_pre_hook(locate):
                    replies = self.model.generate(
                        [prompts[k] for k in slots.values()], self.answer_tokens, ""
                    )
                answers[list(slots.values())] = np.array(list(map(parse_answer, replies)), dtype=float)
            return answers.reshape(len(rows), -1)

        return ask

    def fits_context(self, row: Row, extra_queries: bool) -> bool:
        longest = max(map(len, self.model.prompter.prompts(row_prompts(row, extra_queries))))
        limit = context_length(self.model.model)
        return limit is None or longest + self.answer_tokens - 1 <= limit

    def untrained(self, seed: int) -> Self:
        trained = self.model.model
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            fresh = AutoModelForCausalLM.from_config(copy.deepcopy(trained.config), dtype=trained.dtype)
        twin = LocalModel(
            fresh.to(trained.device),
            self.model.tokenizer,
            name="untrained",
            chat=self.model.prompter.chat,
            batch_size=self.model.batch_size,
        )
        return type(self)(twin, answer_tokens=1)  # only its states are wanted


def _locate(slots: Mapping[Ids, int], announce: Announce, embedding: Any, inputs: tuple[Tensor]) -> None:
    """A pre-hook of the embedding, which announces the prompts that are in this forward pass."""
    sequences, length = inputs[0].shape
    if length == 1:  # a token of the answer
        announce(None)
    else:
        found = torch.tensor([[slots[tuple(ids)]] for ids in inputs[0].tolist()])
        announce(Places(found, torch.full((sequences, 1), length - 1)))


class Arrays(NamedTuple):
    support_x: Tensor
    support_y: Tensor
    query_x: Tensor

    def part(self, episodes: Tensor | slice) -> "Arrays":
        return Arrays(*(array[episodes].clone() for array in self))  # the module may work in place

    def one_query_each(self) -> "Arrays":
        support = (array.repeat_interleave(self.query_x.shape[1], 0) for array in self[:2])
        return Arrays(next(support), next(support), self.query_x.flatten(0, 1)[:, None])


@dataclass(frozen=True)
class Layout:
    """Where a module's states hold the episodes and the queries."""

    episode_axis: int
    length: int
    queries: Tensor  # the position of each


class LayoutError(InputError):
    """The module's states are not one sequence an episode, with a position for each query."""


class HookedModule(HookedRegressor):
    """A user's torch module, `forward(support_x, support_y, query_x)`.

    Such modules lay an episode out in many ways, so a few episodes are run first to see how this one does.
    We work on a copy, so the user's module keeps its mode, its gradients and its hooks.
    """

    def __init__(self, model: ArrayFunction, layers: Sequence[str] | None) -> None:
        self._model, self._named = model, layers
        self._forward, self._module = copy.deepcopy((model.function, model.module))
        self._module.eval().requires_grad_(False)
        self._watched = sites_of(_layers(self._module, layers))
        self._names: dict[nn.Module, str] = {part: name for name, part in self._module.named_modules()}
        # Runners hook these, through which each state passes as [episodes, length, width].
        super().__init__({site: nn.Identity() for site in self._watched})
        self.description = model.description | {"layers": [self._name(site) for site in self.stream]}

    def prepare(self, rows: Sequence[Row], extra_queries: bool) -> Encoded:
        """Queries that do not share a sequence are asked one at a time, and their sequences are joined."""
        like = next((p for p in self._module.parameters() if p.is_floating_point()), torch.empty(0))
        batch = EpisodeBatch.of(rows, extra_queries)
        arrays = Arrays(*map(like.new_tensor, (batch.support_x, batch.support_y, batch.query_x)))
        sample, count = arrays.part(torch.arange(SAMPLE) % len(rows)), batch.query_x.shape[1]
        try:
            layout, copies = self._layout(sample), 1
        except LayoutError:
            layout, copies = self._layout(sample._replace(query_x=sample.query_x[:, :1])), count

        def through_tap(episodes: int, site: Site, hidden: Tensor) -> Tensor:
            moved = hidden.movedim(layout.episode_axis, 0)
            tapped: Tensor = self.modules[site](moved.reshape(episodes, -1, moved.shape[-1]))
            return tapped.reshape(moved.shape).movedim(0, layout.episode_axis)

        def answer(episodes: Tensor) -> Tensor:
            part = arrays.part(episodes)
            with ExitStack() as hooks:
                for site, module in self._watched.items():
                    hooks.enter_context(hook_state(module, partial(through_tap, len(episodes), site)))
                return self._answers(part if copies == 1 else part.one_query_each()).reshape(-1, count)

        places = (layout.length * torch.arange(copies)[:, None] + layout.queries).flatten().to(like.device)
        is_support = torch.ones(copies * layout.length, dtype=torch.bool, device=like.device)
        is_support[places] = False
        return Encoded(answer, places.expand(len(rows), -1), is_support.expand(len(rows), -1))

    def untrained(self, seed: int) -> Self:
        """A module need not know how it was initialised, so the entries of each weight are shuffled."""
        twin, generator = type(self)(self._model, self._named), torch.Generator().manual_seed(seed)
        for weight in twin._module.parameters():
            weight.copy_(
                weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight)
            )
        return twin

    def _answers(self, arrays: Arrays) -> Tensor:
        answers, wanted = self._forward(*arrays), arrays.query_x.shape[:2]
        if not isinstance(answers, Tensor) or answers.squeeze().shape != torch.empty(wanted).squeeze().shape:
            given = f"the shape {tuple(answers.shape)}" if isinstance(answers, Tensor) else "no tensor"
            raise InputError(
                f"{self.description['name']} gave {given}. It must give a number for each episode and query, "
                f"in the shape {tuple(wanted)}."
            )
        return answers.reshape(wanted)

    @torch.enable_grad()
    def _layout(self, sample: Arrays) -> Layout:
        """A query's position is the one through which the last layer moves its answer most."""
        answers, states = self._watch(sample)
        last, shapes = states[self.stream[-1]], {state.shape[:-1] for state in states.values()}
        if len(shapes) > 1 or SAMPLE not in last.shape[:-1][:2]:
            seen = ", ".join(f"{self._name(site)} {tuple(state.shape)}" for site, state in states.items())
            raise LayoutError(
                f"The layers must all put out [episodes, positions, width], with the same positions. "
                f"For {SAMPLE} episodes they gave: {seen}."
            )
        axis, places = last.shape.index(SAMPLE), []
        for answer in answers.T:
            gradient = None
            if answer.requires_grad:
                (gradient,) = torch.autograd.grad(answer.sum(), last, retain_graph=True, allow_unused=True)
            if gradient is None or not gradient.any():
                raise InputError(
                    f"The answers have no gradient at {self._name(self.stream[-1])}. Name layers that they "
                    "depend on, and use no `no_grad` or `detach` after those."
                )
            sizes = gradient.movedim(axis, 0).reshape(SAMPLE, -1, last.shape[-1]).norm(dim=-1)
            places.append(torch.unique(sizes.argmax(1)[sizes.any(1)]))
        queries = torch.cat(places).cpu()
        if not len(queries) == len(torch.unique(queries)) == len(places):
            raise LayoutError(
                f"No one position of {self._name(self.stream[-1])} holds the query. Name the layers up to "
                "the last one before the answer is read."
            )
        return Layout(axis, sizes.shape[1], queries)

    def _watch(self, sample: Arrays) -> tuple[Tensor, Mapping[Site, Tensor]]:
        """The answers and every state. The graph between them starts at the last layer."""
        calls: list[tuple[Site, Tensor]] = []

        def keep(site: Site, hidden: Any) -> Tensor:
            if not isinstance(hidden, Tensor) or not hidden.is_floating_point():
                raise InputError(
                    f"{self._name(site)} must put out a tensor of states, or a tuple led by one."
                )
            calls.append((site, hidden.detach().requires_grad_(site == self.stream[-1])))
            return calls[-1][1].clone()

        with ExitStack() as hooks:
            for site, module in self._watched.items():
                hooks.enter_context(hook_state(module, partial(keep, site)))
            try:
                answers = self._answers(sample.part(slice(None)))
            except (RuntimeError, IndexError) as error:
                _, shots, dimensions = sample.support_x.shape
                raise InputError(
                    f"{self.description['name']} failed on episodes of {shots} points in {dimensions} "
                    f"dimensions: {error}. Name the config that it was trained on."
                ) from error
        ran = [site for site, _ in calls]
        if odd := [site for site in self._watched if ran.count(site) != 1]:
            raise LayoutError(
                f"{self._name(odd[0])} runs {ran.count(odd[0])} times in a forward pass, not once."
            )
        if (order := [site for site in ran if site in self.stream]) != self.stream:
            raise InputError(
                f"Name the layers in the order in which they run: {', '.join(map(self._name, order))}."
            )
        return answers, dict(calls)

    def _name(self, site: Site) -> str:
        return self._names[self._watched[site]]


def _layers(module: nn.Module, names: Sequence[str] | None) -> list[nn.Module]:
    """Without names, its stack of transformer blocks. A `ModuleList` stands for the layers in it."""
    parts = {name: part for name, part in module.named_modules() if name}
    if not names:
        try:
            return _find_blocks(module)
        except InputError:
            outer = ", ".join(name for name in parts if name.count(".") < 2)
            raise InputError(f"Name the layers of this {type(module).__name__}. It has: {outer}.") from None
    layers: list[nn.Module] = []
    for name in [names] if isinstance(names, str) else names:
        check_choice("layer", name, parts)
        layers += part if isinstance(part := parts[name], nn.ModuleList) else [part]
    if not layers or len(set(layers)) < len(layers):
        raise InputError("Name at least one layer, and none twice.")
    return layers


def sites_of(layers: Sequence[Any]) -> dict[Site, nn.Module]:
    """The output of each layer, and that of its attention and its MLP if every layer has both."""
    modules: dict[Site, nn.Module] = {}
    are_blocks = all(map(_is_block, layers))
    for number, layer in enumerate(layers, start=1):
        modules[Site("residual", number)] = layer
        if are_blocks:
            attention = next(getattr(layer, name) for name in ATTENTION_NAMES if hasattr(layer, name))
            modules |= {Site("attention", number): attention, Site("mlp", number): layer.mlp}
    return modules


def _find_blocks(model: nn.Module) -> list[nn.Module]:
    stacks = [
        m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) and all(map(_is_block, m))
    ]
    if len(stacks) != 1:
        raise InputError(
            f"Cannot hook a {type(model).__name__}. It needs one stack of blocks, each with attention "
            "and an MLP, as in Llama or GPT-2."
        )
    return list(stacks[0])


def _is_block(module: nn.Module) -> bool:
    return hasattr(module, "mlp") and any(hasattr(module, name) for name in ATTENTION_NAMES)
