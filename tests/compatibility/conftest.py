import shutil
from pathlib import Path

import pytest

from tests.compatibility.calls import ARCHIVE, read_files, serve_base


@pytest.fixture
def stored(tmp_path, monkeypatch, hub):
    """Work in a copy of the examples, with their base model and their archive on the loopback Hub."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored", tmp_path / "stored"))
    serve_base(hub)
    hub.create(ARCHIVE, files=read_files("archive"))
