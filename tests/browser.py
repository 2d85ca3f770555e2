"""A headless browser for the tests of every page: Chromium, or Firefox with VQA_TEST_BROWSER=firefox."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 664}
PATIENCE = 60_000  # milliseconds: only a hang should fail, however busy the machine
LAUNCH = {
    "chromium": {"args": ["--disable-gpu", "--disable-quic"]},
    # Mozilla's own build, over WebDriver BiDi. Playwright 1.60 drives Firefox 153; 1.66 cannot open a tab.
    "firefox": {"channel": "moz-firefox"},
}


@contextmanager
def open_browser():
    name = os.environ.get("VQA_TEST_BROWSER", "chromium")
    program = shutil.which(name) or shutil.which(f"{name}-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name} on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright[name].launch(executable_path=program, **LAUNCH[name])


@contextmanager
def open_tab(browser, size=DESKTOP):
    """Its `addresses` lists all that it asked for. An uncaught exception in the page fails the test."""
    with browser.new_page(viewport=size) as page:
        page.set_default_timeout(PATIENCE)
        page.addresses = []
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: page.addresses.append(request.url))
        yield page
        assert not errors, [str(error) for error in errors]


def assert_fetched_only_itself(page):
    """For a page that was opened from a file. Firefox reports no request for that file."""
    itself = [] if page.context.browser.browser_type.name == "firefox" else [page.url]
    assert [address for address in page.addresses if not address.startswith("data:")] == itself


def fits_the_screen(page):
    """Whether nothing is cut off at the sides, or has to be scrolled to sideways."""
    return page.evaluate(
        """() => [...document.querySelectorAll("body *")]
            .filter((element) => element.checkVisibility({visibilityProperty: true, opacityProperty: true}))
            .every((element) => element.getBoundingClientRect().right <= innerWidth + 1)"""
    )


def smallest_control(page):
    """The height in pixels of the lowest button or box that shows. A fingertip needs 44."""
    return page.eval_on_selector_all(
        "button, select, input, summary",
        "all => Math.min(...all.filter((one) => one.checkVisibility()).map((one) => one.offsetHeight))",
    )


def lowest_contrast(page, selector):
    """WCAG's contrast ratio of the least legible text in these elements. It asks for 4.5 or more."""
    return page.eval_on_selector_all(
        f"{selector}, {selector} *",
        r"""(all) => {
            const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
            const linear = (value) => value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4;
            const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
            const behind = (element) => {
                const colour = channels(getComputedStyle(element).backgroundColor);
                return colour[3] === 0 ? behind(element.parentElement) : colour;
            };
            const isText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
            const ratios = all.filter((element) => [...element.childNodes].some(isText)).map((element) => {
                const text = luminance(channels(getComputedStyle(element).color)) + 0.05;
                const ground = luminance(behind(element)) + 0.05;
                return Math.max(text / ground, ground / text);
            });
            return ratios.length ? Math.min(...ratios) : 0;
        }""",
    )
