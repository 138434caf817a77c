"""Whether the Hub would take a sweep's archive. Nothing is created or changed there."""

from collections.abc import Iterable
from typing import Any

import httpx2
from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from routebench_dataset.release.hub import Repo
from routebench_dataset.release.retry import HubError, with_retries
from routebench_dataset.results.sweeps import Finding, PlanEntry
from routebench_dataset.sweeps.amounts import size_text
from routebench_dataset.sweeps.archive import Archive
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.preflight.findings import passed, warned

FREE_PRIVATE_BYTES = 100e9


def of_token(folder: SweepFolder, plan: Iterable[PlanEntry], repo: str, public: bool) -> Finding:
    """Raises `InputError` for whatever would stop the sweep."""
    Repo(repo, "model", public=public)
    if with_retries(lambda: HfApi().repo_exists(repo), repo):
        Archive(folder, repo, public=public).check(plan)
        return passed("token", f"It may write to {repo}, which holds nothing that clashes.")
    if (account := _account()) is None:
        return warned("token", f"{repo} is new, and the Hub does not say whether the token may create it.")
    role, owner = account.get("auth", {}).get("accessToken", {}).get("role"), repo.partition("/")[0]
    if role == "read":
        raise HubError(f"The token may only read, so it cannot create {repo}. Run `hf auth login` again.")
    if owner.lower() not in (one["name"].lower() for one in (account, *account.get("orgs", ()))):
        if role == "write":  # a fine-grained token need not list its owner's organizations
            raise HubError(f"The token is {account['name']}'s, who is not in {owner}. Choose another repo.")
    elif role == "write":
        return passed("token", f"It is {account['name']}'s, and may create {repo}.")
    return warned("token", f"It is valid, and has its own permissions. Make sure that it may create {repo}.")


def of_quota(archive_bytes: int, public: bool) -> Finding:
    """The Hub does not say how much of an account's storage is left."""
    limit = f"a free account's {size_text(FREE_PRIVATE_BYTES)} of private storage"
    if archive_bytes <= FREE_PRIVATE_BYTES:
        return passed("quota", f"The archive fits in {limit}, if your other repos leave room.")
    kind = "Public storage is limited too. " if public else ""
    advice = "Check your plan's storage. Past it the uploads stop, and the runs stay on disk."
    return warned("quota", f"The archive's {size_text(archive_bytes)} is more than {limit}. {kind}{advice}")


def _account() -> dict[str, Any] | None:
    """Whose the token is. None from a mirror that does not say."""
    try:
        return HfApi().whoami()
    except httpx2.HTTPError as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code == 401:
            raise HubError("The Hub does not know the token. Run `hf auth login`, or set HF_TOKEN.") from None
        return None
