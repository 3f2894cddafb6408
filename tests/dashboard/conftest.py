"""Chromium, for the tests that use the dashboard as a person does."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import missing

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    # The shell draws the same pages. Having no window of its own, it takes under half the processor time.
    if not (path := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-component-update"])


@pytest.fixture
def page(chromium):
    """It fails the test if a script fails, the policy blocks anything, or another host is asked."""
    with chromium.new_context(color_scheme="light") as context:
        page, faults = context.new_page(), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []
