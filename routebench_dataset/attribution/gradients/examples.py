"""Documents and queries in one form: rows of weighted tokens, whose losses add up to the example's own."""

from collections.abc import Sequence
from typing import Any

from routebench_dataset.attribution.stored_run import StoredRun
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.training.lora.objective import EncodedDocument, encode_documents

Example = tuple[EncodedDocument, ...]


def document_examples(run: StoredRun, documents: Sequence[PlainDocument], tokenizer: Any) -> list[Example]:
    """One row each, as the run trained on it."""
    weight, queues = run.settings.queue_weight, run.taught.rules.queues
    return [(row,) for row in encode_documents(documents, tokenizer, queue_weight=weight, queues=queues)]


def query_examples(run: StoredRun, tokenizer: Any) -> list[Example]:
    """Two rows each: the answer's loss, and minus the other choice's. Their sum is minus the `log_odds`."""
    prompter = Prompter(tokenizer)
    examples: list[Example] = []
    for query in run.queries:
        (other,) = set(query["choices"]) - {query["answer"]}
        right, wrong = prompter.pairs([(query["prompt"], query["answer"]), (query["prompt"], other)])
        examples.append((_answer_row(*right, weight=1.0), _answer_row(*wrong, weight=-1.0)))
    return examples


def _answer_row(prompt: Ids, answer: Ids, weight: float) -> EncodedDocument:
    weights = [0.0] * len(prompt) + [weight] * len(answer)
    return EncodedDocument([*prompt, *answer], [*weights[1:], 0.0])
