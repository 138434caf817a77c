"""The public names and commands, described as plain data so that two releases can be compared."""

import inspect
import json
from collections.abc import Collection
from importlib import import_module
from pkgutil import resolve_name

from typer.main import get_command

from routebench_dataset.cli.app import app

PACKAGE = "routebench_dataset"
EXPORTING_MODULES = (PACKAGE, f"{PACKAGE}.episodes", f"{PACKAGE}.rules", f"{PACKAGE}.release")
OTHER_NAMES = (
    "cli.app:main",
    "episodes.configs:DEFAULT_ROWS",
    "harness.task:CedarBirch",
    "metrics.modules:Routing",
    "metrics.modules:Selectivity",
    "models.base:Model",
    "models.dense:find_dense",
    "models.scored:ScoredModel",
    "scoring.routing:score_routing",
    "scoring.routing:score_suite",
    "rules.build:build_corpora",
    "episodes.build:build_episodes",
    "rules.build_bank:build_paraphrases",
)
# The defaults of these say which release is running, so they move with it.
VERSION_FIELDS = ("format_version", "package_version")


def public_names():
    """Each as `module:name`."""
    exported = [f"{module}:{name}" for module in EXPORTING_MODULES for name in import_module(module).__all__]
    return exported + [f"{PACKAGE}.{name}" for name in OTHER_NAMES]


def describe_name(name):
    """What a program can rely on: the calls that it can make, and the members that it can reach."""
    value = resolve_name(name)
    if inspect.isclass(value):
        return _describe_class(value)
    if callable(value):
        return {"calls": {"()": _parameters(value)}, "members": [], "abstract": []}
    return {"calls": {}, "members": list(value) if isinstance(value, Collection) else [], "abstract": []}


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


def _describe_class(cls):
    # What a class inherits from a library is that library's promise.
    ours = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGE)]
    members = sorted(
        {name for base in ours for name in vars(base) if not name.startswith("_")} - {"model_config"}
    )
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
