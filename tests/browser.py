"""Chromium, for the tests of both pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_NAMES = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    if not (path := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip("Chromium is absent: put it on the path, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextmanager
def opened(browser, url, **options):
    """Fails on a console error, a dialog, or a request that leaves the page's own address."""
    page, faults = browser.new_page(**options), []
    page.on("console", lambda line: line.type in ("error", "warning") and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not faults


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
