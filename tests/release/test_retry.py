from unittest.mock import Mock

import httpx2
import pytest
from huggingface_hub.errors import HfHubHTTPError

from routebench_dataset.release import hub as retry
from routebench_dataset.release.hub import HubError, with_retries

SIGNED = "https://storage.invalid/xorb?signature=secret"


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(retry, "time", Mock(sleep=waits.append))
    return waits


@pytest.mark.parametrize("error", [RuntimeError, TimeoutError, ConnectionError])
def test_a_passing_xet_error_is_tried_again(waits, error):
    attempt = Mock(side_effect=[error(SIGNED), error(SIGNED), "commit"])
    assert with_retries(attempt, "org/repo") == "commit"
    assert waits == [1, 2]


@pytest.mark.parametrize(("error", "tries"), [(RuntimeError, 10), (TimeoutError, 10), (ConnectionError, 3)])
def test_a_lasting_xet_error_is_given_up_without_showing_its_address(waits, capsys, error, tries):
    attempt = Mock(side_effect=error(SIGNED))
    with pytest.raises(HubError, match=f"Gave up on org/repo.*{error.__name__}") as caught:
        with_retries(attempt, "org/repo")
    assert (attempt.call_count, len(waits)) == (tries, tries - 1)
    assert "secret" not in str(caught.value) + capsys.readouterr().err


@pytest.mark.parametrize("name", ["XetAuthenticationError", "XetObjectNotFoundError"])
def test_a_final_xet_error_is_not_tried_again(waits, name):
    attempt = Mock(side_effect=getattr(pytest.importorskip("hf_xet"), name)("refused"))
    with pytest.raises(HubError, match="Cannot push to org/repo: refused"):
        with_retries(attempt, "org/repo")
    assert (attempt.call_count, waits) == (1, [])


def test_a_limit_on_requests_is_not_taken_for_a_full_quota(waits):
    response = httpx2.Response(429, request=httpx2.Request("POST", SIGNED))
    error = HfHubHTTPError("You have used your quota of 1000 requests.", response=response)
    assert with_retries(Mock(side_effect=[error, "commit"]), "org/repo") == "commit"
