import os
import shutil
from contextlib import ExitStack

import pytest
from tabs import FLAGS, Tab

import splatworks


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        refuse = pytest.fail if os.environ.get("SPLATWORKS_NEEDS_BROWSER") else pytest.skip
        refuse("Chromium is not on PATH. Install it, for example by `apt install chromium`.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(closing):
    return lambda path, **options: closing.enter_context(splatworks.view(path, port=0, browser=False, **options))


@pytest.fixture
def visit(browser, closing):
    """Opens a viewer's page. It closes with the test, because software WebGL is busy while a page is open."""

    def open_tab(viewer):
        tab = Tab(browser, viewer.url)
        closing.callback(tab.close)
        return tab

    return open_tab
