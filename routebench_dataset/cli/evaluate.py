"""`routebench eval rules` and `routebench eval episodes`"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import routebench_dataset
from routebench_dataset.cli.options import (
    CategoriesFile,
    Conditions,
    Data,
    Device,
    Dtype,
    Json,
    Queues,
    Seed,
    TrustRemoteCode,
)
from routebench_dataset.cli.output import run
from routebench_dataset.cli.routing_tables import routing_tables
from routebench_dataset.cli.selectivity_tables import selectivity_tables

Model = Annotated[
    str,
    Argument(help="A folder or Hub id of a model or an adapter, anthropic:MODEL, or python:MODULE:FUNCTION."),
]
Adapter = Annotated[
    str | None, Option(help="An adapter for MODEL: a folder, or OWNER/REPO[/SUBFOLDER][@TAG].")
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server that serves MODEL.")]
Chat = Annotated[bool, Option("--chat", help="Put each prompt in the chat template.")]
BatchSize = Annotated[int | None, Option(min=1, help="Rows a forward pass.", show_default="by length")]
Save = Annotated[Path | None, Option(help="Keep every answer in this JSON Lines file, and resume from it.")]


def rules(
    model: Model,
    adapter: Adapter = None,
    categories: Annotated[
        int | None, Option(min=1, help="How many to ask about.", show_default="the adapter's, or all")
    ] = None,
    condition: Conditions = None,
    untrained: Annotated[int, Option(min=0, help="Further categories to ask as a control.")] = 0,
    all_nouns: Annotated[bool, Option("--all-nouns", help="Ask about every held-out noun.")] = False,
    question_template: Annotated[
        str | None,
        Option(help=r"The wording, with {noun}, {description} or {p1} to {p4}, {first}, {second} and \n."),
    ] = None,
    data: Data = None,
    categories_file: CategoriesFile = None,
    seed: Annotated[
        int | None, Option(min=0, help="The seed that drew the rules.", show_default="the adapter's, or 0")
    ] = None,
    queues: Queues = None,
    chat: Chat = False,
    base_url: BaseUrl = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    batch_size: BatchSize = None,
    trust_remote_code: TrustRemoteCode = False,
    save: Save = None,
    as_json: Json = False,
) -> None:
    """Ask a model the Cedar/Birch questions: selectivity, retrieval, gold and self."""
    run(
        lambda: routebench_dataset.evaluate_rules(
            model,
            adapter=adapter,
            categories=categories,
            conditions=condition,
            untrained=untrained,
            all_nouns=all_nouns,
            question_template=question_template and question_template.replace(r"\n", "\n"),
            data=data,
            categories_file=categories_file,
            seed=seed,
            queues=queues,
            chat=chat,
            base_url=base_url,
            device=device,
            dtype=dtype,
            batch_size=batch_size,
            trust_remote_code=trust_remote_code,
            save=save,
        ),
        lambda result: selectivity_tables(result, _title(result["model"])),
        as_json,
    )


def episodes(
    model: Model,
    adapter: Adapter = None,
    config: Annotated[
        str | None, Option(help="The RouteBench config.", show_default="the model's, or pairwise")
    ] = None,
    split: Annotated[str, Option(help="test, validation or test_ood.")] = "test",
    suite: Annotated[bool, Option("--suite", help="Also ask the shifted and paired splits.")] = False,
    limit: Annotated[int | None, Option(min=1, help="Ask at most this many rows of each split.")] = None,
    extra_queries: Annotated[
        bool, Option("--extra-queries", help="Ask a language model the 16 further queries too.")
    ] = False,
    data: Data = None,
    seed: Seed = 0,
    chat: Chat = False,
    base_url: BaseUrl = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    batch_size: BatchSize = None,
    trust_remote_code: TrustRemoteCode = False,
    save: Save = None,
    as_json: Json = False,
) -> None:
    """Ask a model RouteBench episodes, and score its routing. MODEL may also be builtin:tiny."""
    run(
        lambda: routebench_dataset.evaluate_episodes(
            model,
            config=config,
            split=split,
            suite=suite,
            limit=limit,
            extra_queries=extra_queries,
            data=data,
            seed=seed,
            save=save,
            adapter=adapter,
            chat=chat,
            base_url=base_url,
            device=device,
            dtype=dtype,
            batch_size=batch_size,
            trust_remote_code=trust_remote_code,
        ),
        lambda result: routing_tables(result, _title(result["model"])),
        as_json,
    )


def _title(model: Mapping[str, Any]) -> str:
    where = f"{model['dtype']} on {model['device']}" if "dtype" in model else model["backend"]
    return f"{model['name']} ({where})"
