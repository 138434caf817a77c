"""`routebench interpret builtin:tiny` from start to end, and opening the full corpus in Chromium.

python benchmarks/look_inside.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from solvers import report

from routebench_dataset.report.browser.page import write_browser

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def interpret_seconds() -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "routebench_dataset", "interpret", "builtin:tiny", "--device", "cpu"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def browser_seconds(chromium: str) -> float:
    """The worst of three: from asking for the page until a category of the largest cell is open."""
    times = []
    with tempfile.TemporaryDirectory() as out, sync_playwright() as driver:
        address = Path(write_browser(out)["page"]).as_uri()
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        for _ in range(3):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(f"{address}#c100_d50")
            page.locator("summary").last.click()
            page.locator("details pre").nth(49).wait_for()
            times.append(time.perf_counter() - start)
            page.close()
    return max(times)


def main() -> bool:
    chromium = shutil.which("chromium")
    if chromium is None:
        sys.exit("Chromium is not on PATH. On Debian: apt-get install chromium")
    met = [report("Opening 5,000 documents in the browser: seconds", browser_seconds(chromium), most=2)]
    met.append(report("interpret builtin:tiny: seconds", interpret_seconds(), most=120))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
