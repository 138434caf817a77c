"""Our own models and stock language models, as subjects."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from routebench_dataset.episodes import parse_answer
from routebench_dataset.episodes.arrays import Floats
from routebench_dataset.episodes.text import row_prompts
from routebench_dataset.errors import InputError
from routebench_dataset.interpret.module_subject import ModuleSubject
from routebench_dataset.interpret.numeric import Encoded, NumericSubject
from routebench_dataset.interpret.subject import Announce, Ask, Places, Row, Subject, find_blocks, sites_of
from routebench_dataset.models.arrays import ArrayFunction
from routebench_dataset.models.base import Model, Regressor
from routebench_dataset.models.dense.encoding import SUPPORT, Batch
from routebench_dataset.models.dense.lean import is_exact, query_states
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.hf.local import LocalModel, context_length
from routebench_dataset.models.hf.prompting import Ids


class DenseSubject(NumericSubject):
    """All of an episode's queries share one sequence, and each answer is read where its state is."""

    sequential = True

    def __init__(self, model: DenseRegressor) -> None:
        super().__init__(sites_of(find_blocks(model.backbone)))
        self.model, self.description, self.default_config = model, model.description, model.default_config

    def prepare(self, rows: Sequence[Row], further: bool) -> Encoded:
        model, batch = self.model, self.model.encode(rows, further)

        def answer(episodes: Tensor) -> Tensor:
            own = Batch(*(tensor[episodes] for tensor in batch))
            with torch.autocast(model.device.type, model.dtype, model.dtype != torch.float32):
                hidden = model.network(own).last_hidden_state
            return model.network.decode(own.at_queries(hidden))

        def shortcut(episodes: Tensor, hidden: Tensor, layer: int) -> Tensor:
            own = Batch(*(tensor[episodes] for tensor in batch))
            return model.network.decode(query_states(model.network, own, hidden, layer))

        lean = (
            model.dtype == torch.float32 and not model.architecture.experts and is_exact(model.network, batch)
        )
        return Encoded(answer, batch.queries, batch.segments == SUPPORT, shortcut if lean else None)

    def untrained(self, seed: int) -> Self:
        return type(self)(self.model.untrained(seed))


class LanguageSubject(Subject):
    """Each query is a prompt, with its state at the last token. The model then writes on, unpatched."""

    def __init__(self, model: LocalModel, answer_tokens: int) -> None:
        super().__init__(sites_of(find_blocks(model.model)))
        model.check()  # now, before any hook can see its forward pass
        self.model, self.description, self.answer_tokens = model, model.description, answer_tokens

    def prepare(self, rows: Sequence[Row], further: bool) -> Ask:
        prompts = [prompt for row in rows for prompt in row_prompts(row, further)]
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

    def fits(self, row: Row, further: bool) -> bool:
        longest = max(map(len, self.model.prompter.prompts(row_prompts(row, further))))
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


def as_subject(model: Model | Regressor, answer_tokens: int, layers: Sequence[str] | None = None) -> Subject:
    if isinstance(model, ArrayFunction) and model.module is not None:
        return ModuleSubject(model, layers)
    if layers is not None:
        raise InputError(
            "Layers are named only for a torch module that answers from arrays, as "
            "forward(support_x, support_y, query_x). Leave them out."
        )
    if isinstance(model, DenseRegressor):
        return DenseSubject(model)
    if isinstance(model, LocalModel) and not model.model.config.is_encoder_decoder:
        return LanguageSubject(model, answer_tokens)
    raise InputError(
        "Looking inside needs a decoder's weights: one of our models, one like Llama or GPT-2, or a torch "
        "module that answers from arrays, as forward(support_x, support_y, query_x)."
    )


def _locate(slots: Mapping[Ids, int], announce: Announce, embedding: Any, inputs: tuple[Tensor]) -> None:
    sequences, length = inputs[0].shape
    if length == 1:  # a token of the answer
        announce(None)
    else:
        own = torch.tensor([[slots[tuple(ids)]] for ids in inputs[0].tolist()])
        announce(Places(own, torch.full((sequences, 1), length - 1)))
