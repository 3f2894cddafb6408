"""A tenant of a hosted store, with an operator who is logged in."""

import re

from tests.dashboard.visitor import Visitor


class Tenant:
    def __init__(self, hosted, name):
        self.name, self._hosted = name, hosted
        self.key = self.new_key("operate")
        self.visitor = Visitor(hosted.url, self.key)

    def new_key(self, role):
        return self._hosted.services.store.api_keys.create(f"{self.name}-{role}", role, self.name, operator="test")

    def call(self, path, body=None, *, key=None):
        headers = {"Authorization": f"Bearer {key or self.key}"}
        answer = self.visitor.request("GET" if body is None else "POST", path, json=body, headers=headers)
        assert self._hosted.services.pipeline.settle(30)
        return answer.raise_for_status().json()

    def listed(self, **query):
        rows = re.findall(r"<tr data-row>(.*?)</tr>", self.visitor.get("/", params=query).text, re.DOTALL)
        return [(re.search("<bdi>(.*?)<", row)[1], re.search(r'"badge \w+">(.*?)<', row)[1]) for row in rows]
