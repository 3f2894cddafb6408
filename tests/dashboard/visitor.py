"""Someone who uses the dashboard with no browser."""

import html
import re

import httpx2


class Visitor(httpx2.Client):
    def __init__(self, url, key=None):
        super().__init__(base_url=url, trust_env=False, timeout=60)
        self.csrf = None
        if key:
            assert self.post("/login", data={"key": key}).status_code == 303
            self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/incidents").text)[1]

    def read(self, path, **query):
        return words_in(self.get(path, params=query or None).raise_for_status().text)

    def act(self, path, fields=None, **query):
        return self.post(path, params=query, data={"csrf": self.csrf, **(fields or {})})


def words_in(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main")[2].partition(">")[2])).split())
