"""`routebench eval rules` and `routebench eval episodes`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.cli.routing_tables import routing_tables
from routebench_dataset.cli.selectivity_tables import selectivity_tables
from routebench_dataset.marks import ModelDescription
from routebench_dataset.results.selectivity import RulesResult

model_options = options_of(
    "models.load:ModelOptions",
    "--adapter --chat --base-url --calls-at-once --keep-going --device --dtype --batch-size "
    "--trust-remote-code --allow",
)


@options_of(
    "evaluation.rules:evaluate_rules",
    "MODEL --categories --condition --untrained --all-nouns --question-template --data --categories-file "
    "--rule-set --seed --queues --context --context-docs --layout --wording --no-rule-line --save",
)
@model_options
def rules(as_json: Json = False, **options: Any) -> None:
    r"""Ask a model the Cedar/Birch questions: selectivity, retrieval, gold and self.

    In a question template, \n starts a new line.
    """
    if "question_template" in options:
        options["question_template"] = options["question_template"].replace(r"\n", "\n")
    run(lambda: routebench_dataset.evaluate_rules(**options), _rules_tables, as_json)


@options_of(
    "evaluation.episodes:evaluate_episodes",
    "MODEL --config --split --suite --limit --extra-queries --data --seed --save",
)
@model_options
def episodes(as_json: Json = False, **options: Any) -> None:
    """Ask a model RouteBench episodes, and score its routing."""
    run(
        lambda: routebench_dataset.evaluate_episodes(**options),
        lambda result: routing_tables(result, _title(result["model"])),
        as_json,
    )


def _rules_tables(result: RulesResult) -> Iterator[RenderableType]:
    look_up = result["shortcuts"]["nearest_case"]
    yield from selectivity_tables(result, _title(result["model"]), look_up, result["untrained"])
    if context := result["settings"].get("context"):
        whose = "its own category's" if context["scope"] == "own" else "each category's"
        rule = f"{context['wording']} rule line" if context["rule_line"] else "no rule line"
        yield f"Each question followed {context['docs']} of {whose} documents ({context['layout']}, {rule})."


def _title(model: ModelDescription) -> str:
    where = f"{model['dtype']} on {model['device']}" if "dtype" in model else model["backend"]
    return f"{model['name']} ({where})"
