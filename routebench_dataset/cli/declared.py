"""Flags that are declared once: by the function or the settings class that a command passes them to.

A flag's type and default are those of the signature, and its help is its entry under `Args:`. They are read
only when the command is used, so `routebench --help` imports nothing else of the package.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import Parameter
from pkgutil import resolve_name
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from docstring_parser import google
from typer import Argument, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

Command = Callable[..., None]


@dataclass(frozen=True)
class Flags:
    """Some arguments of a function or a class, as flags.

    Args:
        source: A public function such as `sweep`, or else a function, a settings class or a TypedDict of
            options by its module, such as `models.load:ModelOptions`.
        spellings: Such as `MODEL --dry-run --config`. Capitals make a positional argument, and a repeatable
            flag may be the singular of its argument.
        preset: The function fills in defaults of its choosing, so no flag is required or shows a default.
    """

    source: str
    spellings: str
    preset: bool = False

    def parameters(self) -> Iterator[Parameter]:
        source = resolve_name(f"routebench_dataset{'.' if ':' in self.source else ':'}{self.source}")
        declared = _arguments(source)
        helps = {entry.arg_name: entry.description for entry in google.parse(source.__doc__).params}
        for flag in self.spellings.split():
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


def command(group: Typer, *flags: Flags) -> Callable[[Command], None]:
    """Add a function to a group as a command. Those of `flags` that the user gives reach its `**options`."""

    def add(function: Command) -> None:
        class LazyCommand(TyperCommand):
            def __init__(self, **settings: Any) -> None:
                super().__init__(**settings)
                del self.params, self.callback

            @cached_property
            def params(self) -> Any:  # type: ignore[override]
                return _with_flags(function, flags).params

            @cached_property
            def callback(self) -> Any:  # type: ignore[override]
                return _with_flags(function, flags).callback

        group.command(function.__name__, cls=LazyCommand, help=function.__doc__)(lambda: None)

    return add


@cache
def _with_flags(function: Command, flags: Sequence[Flags]) -> Any:
    borrowed = {parameter.name: parameter for source in flags for parameter in source.parameters()}
    declared = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not Parameter.VAR_KEYWORD
    ]

    def call(**values: Any) -> None:
        function(
            **{name: value for name, value in values.items() if value is not None or name not in borrowed}
        )

    call.__signature__ = inspect.Signature([*borrowed.values(), *declared])  # type: ignore[attr-defined]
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
