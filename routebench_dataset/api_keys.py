"""Which API key may go to which address."""

import os
import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from routebench_dataset.errors import InputError

OPENAI_KEY, SERVER_KEY = "OPENAI_API_KEY", "ROUTEBENCH_API_KEY"
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE)


def key_variable(url: str) -> str:
    """The environment variable with a server's key. OPENAI_API_KEY is often set for other programs."""
    return OPENAI_KEY if _OPENAI.fullmatch(url) else SERVER_KEY


def server_key(url: str) -> str:
    """The key for an OpenAI-compatible server, which is empty if none is set."""
    variable = key_variable(url)
    if key := os.environ.get(variable, "").strip():
        check_encrypted(url, variable)
    return key


def check_encrypted(url: str, variable: str) -> None:
    """Refuse to send a key over a network as plain text."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_loopback(url):
        raise InputError(
            f"The key in {variable} would go to {parts.hostname} unencrypted. Give an https address, or "
            "forward the port to localhost with `ssh -L`. If the server needs no key, unset the variable."
        )


def is_loopback(url: str) -> bool:
    parts = urlsplit(url)
    if "@" in parts.netloc:  # URL parsers disagree on which part is then the host
        return False
    try:
        return ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
