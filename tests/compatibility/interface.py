"""The documented names and commands, described as plain data so that two releases can be compared."""

import inspect
import json
from collections.abc import Collection
from importlib import import_module
from pkgutil import resolve_name
from typing import is_typeddict

from typer.main import get_command

from routebench_dataset.cli.app import app

PACKAGE = "routebench_dataset"
# The API reference shows whatever these export.
EXPORTING_MODULES = (PACKAGE, f"{PACKAGE}.episodes", f"{PACKAGE}.rules", f"{PACKAGE}.release")
OTHER_NAMES = {
    "attribution.methods.options": "MethodOptions",
    "models.base": "Model",
    "models.dense": "find_dense",
    "models.load": "ModelOptions",
    "models.scored": "ScoredModel",
    "results.attribution": "AttributionResult",
    "results.routing": "BaselinesResult EpisodesResult RoutingResult",
    "results.selectivity": "RulesResult SelectivityResult conditions_of",
    "scoring.attribution": "score_attribution",
    "scoring.routing": "score_routing score_suite",
    "scoring.selectivity": "score_selectivity",
    "training.dense.settings": "DenseSettings",
    "training.lora.objective": "document_losses encode_documents step_loss",
    "training.lora.settings": "LoraSettings",
}
# The reference shows the settings of these, and none of their methods.
SETTINGS = ("MethodOptions", "DenseSettings", "LoraSettings")
# The defaults of these say which release is running, so they move with it.
VERSION_FIELDS = ("format_version", "package_version")


def describe_interface():
    names = [f"{module}:{name}" for module in EXPORTING_MODULES for name in import_module(module).__all__]
    names += [f"{PACKAGE}.{module}:{name}" for module, some in OTHER_NAMES.items() for name in some.split()]
    return {"names": {name: describe_name(name) for name in names}, "commands": describe_commands()}


def describe_name(name, members=None):
    """The calls that a program can make on `module:name`, and the members that it can reach.

    Of a class, these `members` are described if it has them, or by default those that have a docstring.
    """
    value = resolve_name(name)
    described = {"calls": {}, "members": [], "abstract": []}
    if is_typeddict(value):
        return described | {"members": sorted(value.__annotations__)}
    if inspect.isclass(value):
        return _describe_class(value, _documented_members(value) if members is None else members)
    if callable(value):
        return described | {"calls": {"()": _parameters(value)}}
    return described | {"members": list(value) if isinstance(value, Collection) else []}


def describe_commands(command=None, path="routebench"):
    """Every command by its words, with its arguments by position and its options by flag."""
    command = command or get_command(app)
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    inputs = {f"argument {place}": _input(argument) for place, argument in enumerate(arguments, 1)}
    for option in (parameter for parameter in command.params if parameter not in arguments):
        inputs |= dict.fromkeys([*option.opts, *option.secondary_opts], _input(option))
    commands = {path: inputs}
    for word, inner in getattr(command, "commands", {}).items():
        commands |= describe_commands(inner, f"{path} {word}")
    return commands


def _documented_members(cls):
    if cls.__name__ in SETTINGS:
        return []
    return sorted(
        name
        for name, member in vars(cls).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
        if member.__doc__
    )


def _describe_class(cls, wanted):
    members = [name for name in wanted if hasattr(cls, name)]
    methods = {name: getattr(cls, name) for name in members if inspect.isroutine(getattr(cls, name))}
    calls = {f".{name}()": _parameters(method) for name, method in methods.items()}
    if not issubclass(cls, Exception):
        calls["()"] = _parameters(cls)
    return {"calls": calls, "members": members, "abstract": sorted(getattr(cls, "__abstractmethods__", ()))}


def _parameters(function):
    """By name: how each is passed, and its default unless it is required."""
    described = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            described["*"] = {"default": []}
        elif parameter.kind is parameter.VAR_KEYWORD:
            described["**"] = {"default": {}}
        else:
            position = {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": place}
            value = "current" if parameter.name in VERSION_FIELDS else parameter.default
            default = {} if value is parameter.empty else {"default": _plain(value)}
            described[parameter.name] = position | default
    return described


def _input(parameter):
    return {
        "required": parameter.required,
        "takes_value": not getattr(parameter, "is_flag", False),
        "repeats": bool(parameter.multiple or parameter.nargs == -1),
        "default": _plain(parameter.default),
    }


def _plain(value):
    return json.loads(json.dumps(value, default=lambda other: getattr(other, "__name__", str(other))))
