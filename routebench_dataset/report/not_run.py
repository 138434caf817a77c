"""The report's closing list: what has not been run, with commands to paste in the results folder."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import PurePosixPath

from routebench_dataset.formats import RESULT_FILE
from routebench_dataset.models.builtin import BUILTINS
from routebench_dataset.report.answers.criteria import JudgedModel
from routebench_dataset.report.contents import contents
from routebench_dataset.report.interpret.verdict import Evidence
from routebench_dataset.report.results import Results
from routebench_dataset.report.section import Section

PLACEHOLDER = "MODEL"
LOOKED_INSIDE = ("dense", "transformers")


@dataclass(frozen=True)
class Task:
    title: str
    commands: Sequence[str]
    fills: Sequence[str] = ()
    """The titles of the empty sections that it gives results."""


def not_run(
    sections: Mapping[str, Section], models: Sequence[JudgedModel], results: Results, taken: Collection[str]
) -> list[Task]:
    """`taken` names what the results folder holds, so that no command writes over it."""
    fills: dict[str, list[str]] = {}
    for section in sections.values():
        if section.is_empty and section.needs:
            fills.setdefault(section.needs, []).append(section.heading)
    if len({run["cell"].get("docs") for _, run in results.lora}) < 2:
        fills.setdefault("sweep", [])
    tasks = [
        *_unstudied(models, results),
        *(
            Task(own["title"], own["commands"], fills[key])
            for key, own in contents()["tasks"].items()
            if key in fills
        ),
    ]
    names, given = set(taken), set()
    listed = []
    for task in tasks:
        if fresh := [command for command in task.commands if command.partition(" > ")[0] not in given]:
            given |= {command.partition(" > ")[0] for command in fresh}
            listed.append(replace(task, commands=[_to_a_free_file(command, names) for command in fresh]))
    return listed


def _unstudied(models: Sequence[JudgedModel], results: Results) -> Iterator[Task]:
    """The verdict's own gaps: models that have not been looked inside, or not with the learned patch."""
    plain, learned = [], []
    for config, own in (pair for model in models for pair in model.by_config.items()):
        command = f"routebench interpret {_argument(own, results)} --config {config}"
        if own.study is None and own.model.get("backend") in LOOKED_INSIDE:
            plain.append(f"{command} --json > interpret.json")
        elif own.study and "learned" not in own.study.figures and own.model.get("backend") == "dense":
            learned.append(f"{command} --learned --json > learned.json")
    titles = {"Complete the three tests of routing": plain, "Search harder for an edit that works": learned}
    for title, commands in titles.items():
        if commands:
            unnamed = any(command.split()[2] == PLACEHOLDER for command in commands)
            yield Task(title + f" (put the model’s folder for {PLACEHOLDER})" * unnamed, commands)


def _argument(evidence: Evidence, results: Results) -> str:
    """A result keeps only the end of a local path, so only some models can be named."""
    name, weights = evidence.model.get("name", ""), evidence.model.get("weights")
    for path, run in results.dense:
        if run["model"]["weights"] == weights and PurePosixPath(path).name == RESULT_FILE:
            return shlex.quote(f"./{PurePosixPath(path).parent}")
    on_hub = evidence.model.get("revision") and not name.startswith("-")
    return shlex.quote(name) if name in BUILTINS or on_hub else PLACEHOLDER


def _to_a_free_file(command: str, taken: set[str]) -> str:
    if not (parts := re.fullmatch(r"(.* > )([\w-]+)\.json", command, re.DOTALL)):
        return command
    names = (f"{parts[2]}{f'-{number}' * (number > 1)}.json" for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return parts[1] + name
