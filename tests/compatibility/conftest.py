import shutil
from pathlib import Path

import pytest

from tests.compatibility.calls import ARCHIVE, read_files, serve_base
from tests.compatibility.calls_283695d import SHARED

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch, hub):
    """Work in a copy of the first release's examples. Their base and archive are on the loopback Hub."""
    monkeypatch.chdir(shutil.copytree(HERE / "stored", tmp_path / "stored"))
    serve(hub)


@pytest.fixture
def stored_283695d(tmp_path, monkeypatch, hub):
    """The same for the second release's."""
    monkeypatch.chdir(shutil.copytree(HERE / "stored-283695d", tmp_path / "stored"))
    for name in SHARED:
        shutil.copytree(HERE / "stored" / name, name)
    serve(hub)


def serve(hub):
    serve_base(hub)
    hub.create(ARCHIVE, files=read_files("archive"))
