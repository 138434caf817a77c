"""A user's queries, for a run that was trained on their documents."""

from collections.abc import Collection
from itertools import islice
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath, validate
from routebench_dataset.scoring.inputs import Row
from routebench_dataset.training.lora.texts import read_rows

MAX_QUERIES = 100_000
Text = Annotated[str, StringConstraints(pattern=r"\S")]


class Query(BaseModel):
    """A row of the file. Any other column is ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Text | None = None
    prompt: Text
    answer: Text
    choices: tuple[Text, Text] | None = None
    document_ids: list[str] | None = None
    category_id: Text | None = None


def read_queries(source: StrPath, documents: Collection[str]) -> list[Row]:
    """Each gets an id, its place if it has none, and a category, which is its id if it has none."""
    queries: dict[str, Row] = {}
    for place, row in enumerate(islice(read_rows(source), MAX_QUERIES + 1)):
        where = f"{source}, row {place + 1}"
        query = validate(Query, row, where)
        name = query.id or str(place)
        if name in queries:
            raise InputError(f"{where}: the id {name!r} is already taken.")
        if query.choices and query.choices.count(query.answer) != 1:
            raise InputError(f"{where}: just one of the two choices must be the answer.")
        if strays := [one for one in query.document_ids or () if one not in documents]:
            raise InputError(
                f"{where}: the run learned from no document {strays[0]!r}. One is {min(documents)!r}."
            )
        given = query.model_dump(mode="json", exclude_none=True)
        queries[name] = given | {"id": name, "category_id": query.category_id or name}
    if not 0 < len(queries) <= MAX_QUERIES:
        raise InputError(f"{source} must hold from 1 to {MAX_QUERIES:,} queries.")
    for column in ("choices", "document_ids"):
        if len({bool(query.get(column)) for query in queries.values()}) > 1:
            raise InputError(
                f"{source} gives {column} for only some queries. Give them for all, or for none."
            )
    return list(queries.values())
