"""Python objects as models: functions of prompts or arrays, and scikit-learn estimators."""

import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from routebench_dataset.episodes.batch import EpisodeBatch, Rows, map_batches
from routebench_dataset.errors import InputError, check_integer
from routebench_dataset.files import json_sha256
from routebench_dataset.models.base import Answer, ForcedChoice, Model, Regressor
from routebench_dataset.models.scored import best_choice
from routebench_dataset.replies import parse_choice
from routebench_dataset.statistics import Floats

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def is_estimator(model: Any) -> bool:
    return all(hasattr(model, method) for method in ("fit", "predict", "get_params"))


def takes_arrays(model: Any) -> bool:
    """Whether it requires several arguments. A function of text requires a prompt, and perhaps `choices`."""
    return len(_required(model) - {"choices"}) > 1


class FunctionModel(Model):
    """`f(prompt)`, which returns text or a number.

    If it also has a parameter `choices`, that holds the options of a forced choice, and it may return a score
    for each. When free text is wanted, `choices` is None.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.takes_choices, source = False, ""
        with suppress(OSError, TypeError, ValueError):  # a built-in has no signature or source
            self.takes_choices = "choices" in inspect.signature(function).parameters
            source = inspect.getsource(function)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self.description = {"name": name, "backend": "python", "source": json_sha256(source)[:16]}

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return [_text(self._call(prompt, None)) for prompt in prompts]

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return [self._choose(question) for question in questions]

    def _choose(self, question: ForcedChoice) -> Answer:
        choices = list(question.choices)
        reply = self._call(question.text, choices)
        if isinstance(reply, str) or not isinstance(reply, Iterable):
            return Answer(parse_choice(_text(reply), choices), "parsed reply", reply=_text(reply))
        neutral = None
        if question.neutral_prompt:
            neutral = list(map(float, self._call(question.context + question.neutral_prompt, choices)))
        return best_choice(choices, "returned scores", list(map(float, reply)), neutral)

    def _call(self, prompt: str, choices: list[str] | None) -> Any:
        return self.function(prompt, choices=choices) if self.takes_choices else self.function(prompt)


class ArrayRegressor(Regressor):
    """A model of arrays. A subclass sets `description` and implements `answer`."""

    default_config = "pairwise"
    batch_size = 256
    reads_prompts = False

    @abstractmethod
    def answer(self, support_x: Floats, support_y: Floats, query_x: Floats) -> Any:
        """From [episodes, shots, dimensions], [episodes, shots] and [episodes, queries, dimensions] to
        [episodes, queries]."""

    def predict(self, rows: Rows) -> list[list[float]]:
        return map_batches(self._checked_answers, rows)

    def _checked_answers(self, batch: EpisodeBatch) -> Floats:
        wanted = batch.query_x.shape[:2]
        returned = self.answer(batch.support_x, batch.support_y, batch.query_x)
        mend = f"It must give a number for each episode and query, in the shape {wanted}."
        try:
            answers = np.array(returned.tolist() if hasattr(returned, "tolist") else returned, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"{self.description['name']} gave a {type(returned).__name__}. {mend}") from None
        if answers.shape not in (wanted, (*wanted, 1)):
            raise InputError(f"{self.description['name']} gave the shape {answers.shape}. {mend}")
        return answers.reshape(wanted)


class Estimator(ArrayRegressor):
    """A scikit-learn estimator. A fresh clone is fitted on each support, so no episode affects another."""

    batch_size = 32  # fitting may be slow, and progress is saved between batches

    def __init__(self, estimator: Any) -> None:
        from sklearn.base import clone

        if inspect.isclass(estimator):
            raise InputError(f"{estimator.__name__} is a class. Give an estimator: {estimator.__name__}().")
        self._fresh = partial(clone, estimator)
        name = " ".join(repr(estimator).split())
        self.description = {"name": name, "backend": "scikit-learn", "source": _fingerprint(self._fresh())}

    def answer(self, support_x: Floats, support_y: Floats, query_x: Floats) -> Any:
        answers = []
        for x, y, queries in zip(support_x, support_y, query_x, strict=True):
            estimator = self._fresh()
            estimator.fit(x, y)
            answers.append(estimator.predict(queries))
        return answers


class ArrayFunction(ArrayRegressor):
    """`f(support_x, support_y, query_x)`, on NumPy arrays or, if it wants them, on torch tensors."""

    def __init__(self, function: Callable[..., Any], batch_size: int | None = None) -> None:
        if len(_required(function)) > 3 or sum(p.kind in POSITIONAL for p in _parameters(function)) < 3:
            raise InputError(
                "A function takes either a prompt, or three arrays: f(support_x, support_y, query_x)."
            )
        if batch_size is not None:
            check_integer("batch_size", batch_size, 1)
            self.batch_size = batch_size
        self.function, self.module = function, _torch_module(function)
        annotated = "Tensor" in str(_parameters(function)[0].annotation)
        self.wants_tensors = annotated or self.module is not None
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self.description = {"name": name, "backend": "arrays", "source": _fingerprint(function)}

    def answer(self, support_x: Floats, support_y: Floats, query_x: Floats) -> Any:
        arrays = support_x, support_y, query_x
        if self.wants_tensors:
            return self._on_tensors(arrays)
        try:
            return self.function(*(array.copy() for array in arrays))
        except (TypeError, AttributeError):  # as torch code without annotations fails on an array
            if "torch" not in sys.modules:
                raise
            answers = self._on_tensors(arrays)
            self.wants_tensors = True
            return answers

    def _on_tensors(self, arrays: Sequence[Floats]) -> Any:
        import torch

        weights = [] if self.module is None else self.module.parameters()
        like = next((weight for weight in weights if weight.is_floating_point()), torch.empty(0))
        with torch.no_grad(), without_dropout(self.module):
            return self.function(*(like.new_tensor(array) for array in arrays))


@contextmanager
def without_dropout(module: Any) -> Iterator[None]:
    """Put a torch module, if there is one, in evaluation mode, and then restore each part's mode."""
    training = [] if module is None else [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _torch_module(function: Any) -> Any:
    """The module that a callable is, or is a method of, or else None."""
    owner, torch = getattr(function, "__self__", function), sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        called = function.forward if callable(function) and _torch_module(function) is function else function
        return list(inspect.signature(called).parameters.values())
    except (TypeError, ValueError):  # it is not callable, or is a built-in without a signature
        return []


def _required(function: Any) -> set[str]:
    return {p.name for p in _parameters(function) if p.kind in POSITIONAL and p.default is p.empty}


def _fingerprint(model: Any) -> str:
    """A hash of its code, settings and weights, and of the variables that a function reads.

    Saved answers hold it, so any change to it would stop them from resuming.
    """
    from datasets.fingerprint import Hasher

    parts = [model]
    with suppress(OSError, TypeError):  # many things have no source
        parts.append(inspect.getsource(model if inspect.isroutine(model) else type(model)))
    if inspect.isfunction(model):
        variables = inspect.getclosurevars(model)
        parts += [variables.nonlocals, variables.globals]
    try:
        return str(Hasher.hash(parts))
    except Exception:  # whatever cannot be serialised is unlike any other model, so nothing saved is reused
        return uuid4().hex[:16]


def _text(reply: Any) -> str:
    return "" if reply is None else str(reply)
