"""Flags that are declared once: by the function or the settings class that a command passes them to.

A flag's type and default are those of the signature, and its help is its entry under `Args:`. They are read
only when the command is used, so `routebench --help` imports no workflow.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import Parameter
from pkgutil import resolve_name
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

from docstring_parser import google
from typer import Argument, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

Command = TypeVar("Command", bound=Callable[..., None])


def options_of(source: str, flags: str, preset: bool = False) -> Callable[[Command], Command]:
    """Give a command some arguments of `source` as flags. Those that the user gives reach its `**options`.

    Args:
        source: A function, a settings class or a TypedDict of options in this package, such as
            `workflows.sweep:sweep`.
        flags: Such as `MODEL --dry-run --config`. Capitals make a positional argument, and a repeatable
            flag may be the singular of its argument.
        preset: The workflow fills in its own values first, so no flag is required and no default is shown.
    """

    def note(command: Command) -> Command:
        _BORROWED[command].insert(0, _BorrowedFlags(source, flags.split(), preset))
        return command

    return note


def add_command(group: Typer, command: Callable[..., None]) -> None:
    """Add a command with its own flags, and those that `options_of` gave it."""

    class LazyCommand(TyperCommand):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            del self.params, self.callback

        @cached_property
        def params(self) -> Any:  # type: ignore[override]
            return _with_flags(command).params

        @cached_property
        def callback(self) -> Any:  # type: ignore[override]
            return _with_flags(command).callback

    group.command(command.__name__, cls=LazyCommand, help=command.__doc__)(lambda: None)


@dataclass(frozen=True)
class _BorrowedFlags:
    source: str
    flags: list[str]
    preset: bool

    def parameters(self) -> Iterator[Parameter]:
        source = resolve_name(f"routebench_dataset.{self.source}")
        declared = _arguments(source)
        helps = {entry.arg_name: entry.description for entry in google.parse(source.__doc__).params}
        for flag in self.flags:
            name = flag.removeprefix("--").replace("-", "_").lower()
            argument = declared.get(name) or declared[f"{name}s"]
            default = None if self.preset else argument.default
            kind = _flag_type(argument.annotation)
            texts: dict[str, Any] = {"help": helps.get(argument.name), "show_default": False}
            if texts["help"]:
                texts["help"] += _usage_note(default, repeats=get_origin(kind) is list)
            spelling = Argument(**texts) if flag.isupper() else Option(flag, **texts)
            yield Parameter(
                argument.name,
                Parameter.KEYWORD_ONLY,
                default=Parameter.empty if default is Parameter.empty else None,
                annotation=Annotated[kind, spelling],
            )


_BORROWED: defaultdict[Callable[..., None], list[_BorrowedFlags]] = defaultdict(list)


@cache
def _with_flags(command: Callable[..., None]) -> Any:
    borrowed = {one.name: one for flags in _BORROWED[command] for one in flags.parameters()}
    own = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command).parameters.values()
        if parameter.kind is not Parameter.VAR_KEYWORD
    ]

    def call(**values: Any) -> None:
        command(
            **{name: value for name, value in values.items() if value is not None or name not in borrowed}
        )

    call.__signature__ = inspect.Signature([*borrowed.values(), *own])  # type: ignore[attr-defined]
    alone = Typer(add_completion=False, rich_markup_mode=None)
    alone.command()(call)
    return get_command(alone)


def _arguments(source: Any) -> Mapping[str, Parameter]:
    if not is_typeddict(source):
        return inspect.signature(source).parameters
    return {
        name: Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in get_type_hints(source).items()
    }


def _flag_type(annotation: Any) -> Any:
    """Of a union, the first type. Paths and choices stay text, for the function to check."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _flag_type(inner[0])
    if origin is tuple and ... not in inner:
        return annotation
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return list[_flag_type(inner[0])]  # type: ignore[misc]
    return annotation if annotation in (bool, int, float) else str


def _usage_note(default: object, repeats: bool) -> str:
    """A default that says nothing, such as None, is left to the argument's description."""
    note = " Repeat the flag for more." if repeats else ""
    if default is False or default in (None, (), Parameter.empty):
        return note
    values = default if isinstance(default, tuple) else (default,)
    return f"{note} [default: {(', ' if repeats else ' ').join(map(str, values))}]"
