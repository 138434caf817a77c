"""`routebench eval rules` and `routebench eval episodes`"""

from typing import Any

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.options import Json
from routebench_dataset.cli.output import run
from routebench_dataset.cli.routing_tables import routing_tables
from routebench_dataset.cli.selectivity_tables import selectivity_tables
from routebench_dataset.results.model import ModelDescription

model_options = options_of(
    "models.load:ModelOptions",
    "--adapter --chat --base-url --calls-at-once --keep-going --device --dtype --batch-size "
    "--trust-remote-code",
)


@options_of(
    "workflows.evaluate_rules:evaluate_rules",
    "MODEL --categories --condition --untrained --all-nouns --question-template --data --categories-file "
    "--seed --queues --save",
)
@model_options
def rules(as_json: Json = False, **options: Any) -> None:
    r"""Ask a model the Cedar/Birch questions: selectivity, retrieval, gold and self.

    In a question template, \n starts a new line.
    """
    if "question_template" in options:
        options["question_template"] = options["question_template"].replace(r"\n", "\n")
    run(
        lambda: routebench_dataset.evaluate_rules(**options),
        lambda result: selectivity_tables(
            result, _title(result["model"]), result["shortcuts"]["nearest_case"], result["untrained"]
        ),
        as_json,
    )


@options_of(
    "workflows.evaluate_episodes:evaluate_episodes",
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


def _title(model: ModelDescription) -> str:
    where = f"{model['dtype']} on {model['device']}" if "dtype" in model else model["backend"]
    return f"{model['name']} ({where})"
