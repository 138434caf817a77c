"""Trying a Hub operation again, for as long as its failure may pass."""

import random
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx2
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from routebench_dataset.errors import InputError
from routebench_dataset.progress import say

Output = TypeVar("Output")

TRIES = {"conflict": 50, "offline": 3, "mismatch": 3, "busy": 10}
MAX_WAIT = 3600  # the Hub's commit limit resets within the hour
STORAGE_FULL = re.compile(r"storage (limit|quota)|exceeded your (\w+ )?storage", re.IGNORECASE)
XET_REFUSED = "403 Forbidden"
MAKE_ROOM = "Free some storage, raise the account's plan or push to another, and then run the command again."


class HubError(InputError):
    """The Hub refused, or stayed out of reach."""


class QuotaError(HubError):
    """The account's storage is full, so trying again is of no use."""


class MismatchError(HubError):
    """What arrived is not what was sent."""


def with_retries(attempt: Callable[[], Output], repo: str) -> Output:
    """`attempt` must be safe to repeat: a commit can land although its reply is an error."""
    failures = dict.fromkeys(TRIES, 0)
    while True:
        try:
            return attempt()
        except MismatchError as error:
            kind, cause, wait = "mismatch", str(error), None
        except InputError:
            raise
        except (OSError, RuntimeError, ValueError, httpx2.HTTPError) as error:
            raise_time_limit(error)
            kind, cause, wait = _classify(error, repo)
        failures[kind] += 1
        if failures[kind] >= TRIES[kind]:
            raise HubError(
                f"Gave up on {repo}: {cause}. Nothing is lost here, so run the command again later."
            )
        if kind == "conflict":  # another worker committed first
            time.sleep(random.uniform(0, 0.5))
            continue
        wait = min(2.0 ** (failures[kind] - 1) if wait is None else wait, MAX_WAIT)
        say(f"{repo}: {cause}. Trying again in {wait:g} s.")
        time.sleep(wait)


def raise_time_limit(error: BaseException) -> None:
    """At Slurm's time limit submitit raises a RuntimeError, anywhere. It must end the worker."""
    for cause in _causes(error):
        if type(cause).__name__ == "UncompletedJobError":
            raise cause from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The client wraps some errors in others."""
    while error is not None:
        yield error
        error = error.__cause__


def _classify(error: BaseException, repo: str) -> tuple[str, str, float | None]:
    """A failure's kind, its cause in words, and the wait that the Hub asks for. Raises if it is final."""
    cause = next((one for one in _causes(error) if isinstance(one, httpx2.HTTPError | ConnectionError)), None)
    if STORAGE_FULL.search(str(cause or error)):  # the text is not shown, since it can hold a signed address
        raise QuotaError(f"The Hub's storage quota for {repo} is full. {MAKE_ROOM}")
    if XET_REFUSED in str(cause or error) and not isinstance(cause, HfHubHTTPError):
        reasons = "as it can for an expired address, a proxy or a lack of storage"
        return "offline", f"the Hub's file storage refused an upload (403), {reasons}", None
    if cause is None:  # large files go through Xet, whose errors are Python's own
        if isinstance(error, RuntimeError | TimeoutError):
            return "busy", f"an upload failed ({type(error).__name__})", None
        raise HubError(f"Cannot push to {repo}: {error}") from error
    if not isinstance(cause, HfHubHTTPError):
        return "offline", f"the Hub cannot be reached ({type(cause).__name__})", None
    status, headers = cause.response.status_code, cause.response.headers
    if status in (401, 403):
        raise HubError(
            f"The Hub's token may not write to {repo} ({status}). Run `hf auth login` with one that may."
        )
    if status in (409, 412):
        return "conflict", "others keep committing first", None
    if status < 500 and status not in (408, 429):
        raise HubError(f"The Hub refused a request for {repo} ({status}): {cause.server_message}")
    limit, after = parse_ratelimit_headers(headers), headers.get("Retry-After", "")
    wait = (
        limit.reset_in_seconds
        if limit and limit.remaining == 0
        else float(after)
        if after.isdecimal()
        else None
    )
    return "busy", f"the Hub answered {status}", wait
