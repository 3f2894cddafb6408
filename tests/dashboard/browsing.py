"""What a person does in the browser."""

from playwright.sync_api import expect


def log_in(page, address, key):
    page.goto(address)
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("navigation", name="Sections")).to_be_visible()
