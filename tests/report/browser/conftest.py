from pathlib import Path

import pytest

from routebench_dataset import write_browser


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """The page of a default build."""
    return Path(write_browser(tmp_path_factory.mktemp("browser"))["page"])
