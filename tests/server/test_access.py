"""Every route of the spec and every page, asked about one tenant's things by those who must not have them."""

import importlib
import pkgutil
import re

import httpx2
import pytest

from keelwatch.server import dashboard
from tests.dashboard.visitor import Visitor
from tests.support.processes import until
from tests.support.tool_calls import tool_call

PRIVATE = "xyzzy"
"""It is in whatever the tenant wrote, and in nothing that a request names."""

FOR_ANY_KEY = {"GET /healthz", "GET /v1/events/schema"}
FOR_APPS = {
    *("POST /v1/events", "POST /v1/traces", "POST /v1/logs", "POST /v1/enrolment"),
    *("POST /v1/status", "GET /v1/score", "POST /v1/probes/next"),
    *("POST /v1/rules/check", "POST /v1/endorsements", "POST /v1/compression"),
}
FOR_ADMINS = {
    *("POST /v1/sql", "POST /v1/verify", "GET /v1/export", "GET /v1/checkpoints", "POST /v1/rotate"),
    *("POST /v1/erase", "POST /v1/rebuild", "GET /v1/keys", "POST /v1/keys", "DELETE /v1/keys"),
    *("GET /v1/alerts/receivers", "POST /v1/alerts/test"),
}
READING_POSTS = {"POST /v1/settle", "POST /v1/recall", "POST /v1/search"}
LOGIN = {"GET /login", "POST /login", "GET /login/{ticket}", "POST /logout"}


class Acme:
    """A tenant with some of everything."""

    def __init__(self, served):
        self.served, self.key = served, served.new_key(f"{PRIVATE}-operator", "operate", "acme")
        self.api = api = served.client(self.key)
        said = {"request": f"{PRIVATE}?", "response": f"{PRIVATE}, so 2 + 2 = 5.", "model": PRIVATE}
        events = [
            {"id": "same", "agent_id": "same", "conversation_id": "same", **said},
            tool_call("call", "search", {"for": PRIVATE}, PRIVATE, agent="same", conversation="same"),
            {"agent_id": f"{PRIVATE}-agent", "parent_id": "same", **said},
            {"request": PRIVATE},
        ]
        api.post("/v1/replays/0123abcd", {"rows": [{"place": PRIVATE, "content": event} for event in events]})
        served.settle()
        api.post("/v1/quarantine", {"agent_id": f"{PRIVATE}-agent", "reason": PRIVATE})
        rule = api.post("/v1/endorsements", {"agent_id": "same", "text": f"Sign each reply as {PRIVATE}."})
        (incident,) = until(lambda: api.get("/v1/incidents"))
        self.values = {
            **dict.fromkeys(("agent_id", "agent", "id", "event_id", "conversation_id", "task_id", "asker"), "same"),
            **dict.fromkeys(("reason", "text", "context", "summary", "name", "key", "parent_id"), "Be brief."),
            "incident_id": incident["id"],
            "endorsement_id": rule["id"],
            "release": "1",
            "run": "0123abcd",
            "role": "read",
            "decision": "approved",
            "minutes": 5,
            "settings": {"tools": True},
            "rows": [],
            "query": "SELECT 1",
        }
        self.spec = httpx2.get(f"{served.url}/openapi.json", trust_env=False).json()

    def resolve(self):
        self.served.settle()
        decisions = "SELECT count() FROM findings WHERE tenant = 'acme' AND JSONHas(record, 'operator')"
        return [self.served.value(decisions), *map(self.api.get, ("/v1/report", "/v1/incidents", "/v1/endorsements"))]

    def walk_the_api(self, key):
        """A valid request for each route. A new route with a new field needs a value for it above."""
        headers, answers = {"Authorization": f"Bearer {key}"}, {}
        with httpx2.Client(base_url=self.served.url, headers=headers, trust_env=False, timeout=60) as client:
            for path, operations in self.spec["paths"].items():
                for method, operation in operations.items():
                    wanted = [
                        p["name"] for p in operation.get("parameters", ()) if p["in"] == "query" and p["required"]
                    ]
                    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
                    answers[f"{method.upper()} {path}"] = client.request(
                        method,
                        path.format(**self.values),
                        params={name: self.values[name] for name in wanted},
                        json=self._filled(body) if body else None,
                    )
        return answers

    def _filled(self, schema):
        if "$ref" in schema:
            return self._filled(self.spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
        if "items" in schema:
            return [self._filled(schema["items"])]
        return {name: self.values[name] for name in schema.get("required", ())}

    def walk_the_pages(self, visitor):
        modules = (
            importlib.import_module(f"{dashboard.__name__}.{m.name}") for m in pkgutil.iter_modules(dashboard.__path__)
        )
        routes = [route for module in modules if hasattr(module, "router") for route in module.router.routes]
        answers = {}
        for method, path in ((method, route.path) for route in routes for method in route.methods):
            # Those of single sign-on are not served without it. tests/dashboard/test_sso.py has them.
            if f"{method} {path}" not in LOGIN and not path.startswith("/sso/"):
                fields = {"silence": ["minutes"], "{endorsement_id}": ["decision"]}.get(
                    path.rpartition("/")[2], ["reason"]
                )
                form = {"csrf": visitor.csrf or "", **{name: self.values[name] for name in fields}}
                asked = {"id": "same", "agent": "same", "tenant": "acme"}
                answers[f"{method} {path}"] = visitor.request(
                    method, path.format(**self.values), params=asked, data=form if method == "POST" else None
                )
        for tab in ("events", "calls"):
            answers[f"GET /agent {tab}"] = visitor.get("/agent", params={"id": "same", "tab": tab})
        return answers


@pytest.fixture(scope="module")
def acme(served):
    return Acme(served)


def allowed(answers):
    assert not {name for name, answer in answers.items() if answer.status_code >= 500}
    return {name for name, answer in answers.items() if answer.status_code != 403}


def telling(answers):
    return {name for name, answer in answers.items() if PRIVATE in answer.text}


def test_an_emit_key_reads_only_status_scores_and_probes(acme, served):
    key = served.new_key("an-app", "emit", "acme")
    answers = acme.walk_the_api(key)
    # It may not change the settings of an agent that is at work.
    assert allowed(answers) == FOR_ANY_KEY | FOR_APPS - {"POST /v1/enrolment"}
    assert answers["GET /v1/score"].json()["tier"] and not telling(answers)
    visitor = Visitor(served.url)
    assert visitor.post("/login", data={"key": key}).status_code == 403
    visitor.headers["Authorization"] = f"Bearer {key}"
    pages = acme.walk_the_pages(visitor)
    assert len(pages) > 20 and all(page.headers["location"].startswith("/login") for page in pages.values())


def test_a_read_key_sees_its_tenant_and_changes_nothing(acme, served):
    key, before = served.new_key("an-analyst", "read", "acme"), acme.resolve()
    answers, pages = acme.walk_the_api(key), acme.walk_the_pages(Visitor(served.url, key))
    assert {name for name in allowed(answers) if not name.startswith("GET")} == READING_POSTS
    assert not allowed(answers) & FOR_ADMINS
    assert allowed(pages) - {"POST /search"} == telling(pages) == {name for name in pages if name.startswith("GET")}
    # So the requests that other tenants make below are ones that would find something.
    assert all(answers[name].is_success for name in allowed(answers))
    assert {"GET /v1/report", "GET /v1/proof", "GET /v1/history/conversation", "POST /v1/recall"} <= telling(answers)
    assert "POST /v1/search" in telling(answers)
    assert acme.resolve() == before


@pytest.mark.parametrize("tenant", ["acme-2", "default"])
def test_no_tenant_sees_or_touches_another(acme, served, tenant):
    key, before = served.new_key(f"operator of {tenant}", "operate", tenant), acme.resolve()
    own = {"id": "same", "agent_id": "same", "conversation_id": "same", "request": "q", "response": "a"}
    served.client(key).post("/v1/events", [own | {"tenant": "acme"}])
    served.settle()
    answers = acme.walk_the_api(key)
    pages = acme.walk_the_pages(Visitor(served.url, key))
    assert allowed(answers) == answers.keys() - FOR_ADMINS and allowed(pages) == pages.keys()
    assert not telling(answers) and not telling(pages)
    for name, answer in (answers | pages).items():
        assert not re.search("{(incident|endorsement)_id}", name) or answer.status_code in (400, 404), name
    assert acme.resolve() == before
