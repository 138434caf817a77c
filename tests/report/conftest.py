import shutil

import pytest

from routebench_dataset.report.page import build_report
from tests.report.stored import store

# Without these, Chromium keeps calling home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def report(tmp_path):
    """Stores some results, and returns what the report says of them."""

    def build(*results):
        for place, result in enumerate(results):
            store(tmp_path, f"{place}/result.json", result)
        return build_report(tmp_path)

    return build


@pytest.fixture(scope="package")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not on PATH. On Debian: apt-get install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(chromium):
    """Opens a file, offline and at a phone's width. An error, a request or a sideways scroll fails."""
    context = chromium.new_context(offline=True, viewport={"width": 390, "height": 800})
    page, faults = context.new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    assert faults == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    context.close()
