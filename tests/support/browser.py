"""Launches the Chromium on PATH, with network access restricted to loopback."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
lazy from playwright.sync_api import sync_playwright

SCREENSHOT_DIRECTORY = os.environ.get("PROMPTEVAL_SCREENSHOTS")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def launch_browser():
    if not (executable := shutil.which("chromium")):
        pytest.fail("This test needs chromium on PATH.")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)
        try:
            yield chromium
        finally:
            chromium.close()


@contextmanager
def open_browser_page(**options):
    """A page in a new browser. `options` are passed to Playwright's `new_page`.

    Playwright occupies this thread's event loop inside the context, so run evals before entering it.
    """
    with launch_browser() as chromium:
        yield chromium.new_page(**{"viewport": {"width": 1400, "height": 900}, **options})


def save_screenshot(page, name, **options):
    """Does nothing unless PROMPTEVAL_SCREENSHOTS names a directory."""
    if SCREENSHOT_DIRECTORY:
        page.screenshot(path=Path(SCREENSHOT_DIRECTORY, f"{name}.png"), **options)
