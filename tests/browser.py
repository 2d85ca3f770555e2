"""Headless Chromium, for the tests of every page that the project writes or serves."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def open_page():
    """A browser tab. Its `errors` lists the page's uncaught exceptions, `addresses` all that it asked for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)  # only a hang should fail, however busy the machine
        page.errors, page.addresses = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.addresses.append(request.url))
        yield page
        browser.close()
