"""Which key goes where. Addresses that are not loopback are only parsed, and never called."""

import pytest

from routebench_dataset.anthropic_api import Client, server_key
from routebench_dataset.errors import InputError
from routebench_dataset.models.api.endpoint import PLAIN, Connection
from tests.loopback import Server


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in ("openai", "routebench", "anthropic"):
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"made-up-{name}")


def recording(*response):
    def respond(method, path, headers, body):
        server.keys.append(headers["Authorization"] or headers["X-Api-Key"])
        return response or (200, {"choices": [{"text": "a"}]})

    server = Server(respond)
    server.keys = []
    return server


def ask_server(url, monkeypatch):
    Connection(url, 1).complete(PLAIN, {"prompt": "a"})


def ask_anthropic(url, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    Client("any").ask("a", 1)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://eu.api.openai.com:443/v1", "openai"),
        ("https://api.openai.com.example/v1", "routebench"),
        ("https://api.openai.com@host.example/v1", "routebench"),
        ("https://host.example/api.openai.com", "routebench"),
        ("http://localhost:8000/v1", "routebench"),
        ("http://127.0.0.1:8000/v1", "routebench"),
        ("http://[::1]:8000/v1", "routebench"),
    ],
)
def test_only_openai_gets_its_key(url, key):
    assert server_key(url) == f"made-up-{key}"


@pytest.mark.parametrize("host", ["api.openai.com", "192.0.2.1:8000", "localhost.example", "a@localhost"])
def test_no_key_crosses_a_network_as_plain_text(host, monkeypatch):
    with pytest.raises(InputError, match="unencrypted"):
        server_key(f"http://{host}/v1")
    monkeypatch.delenv("ROUTEBENCH_API_KEY")
    assert server_key(f"http://{host}/v1") == ""


def test_the_anthropic_key_does_not_either(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://host.example")
    with pytest.raises(InputError, match="unencrypted"):
        Client("any")


def test_a_server_gets_its_key_and_no_other_secret(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password made-up")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with recording() as server:
        ask_server(server.url, monkeypatch)
        monkeypatch.delenv("ROUTEBENCH_API_KEY")
        ask_server(server.url, monkeypatch)
    assert server.keys == ["Bearer made-up-routebench", None]


@pytest.mark.parametrize("ask", [ask_server, ask_anthropic])
def test_a_key_follows_no_redirect_and_passes_no_proxy_as_plain_text(ask, monkeypatch):
    with recording() as other, recording(307, {}, {"Location": other.url}) as server:
        monkeypatch.setenv("http_proxy", other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(InputError, match="redirects"):
            ask(server.url, monkeypatch)
    assert (len(server.keys), other.keys) == (1, [])
