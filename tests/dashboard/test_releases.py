"""Releases on the dashboard, as the pipeline finds them in real events."""

import html
import json
import re

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.deploys import EDITED, TOOLS, App
from tests.dashboard.tenants import Tenant
from tests.dashboard.visitor import Visitor, words_in
from tests.support.releases import tool


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with host(Settings(data=tmp_path_factory.mktemp("releases")), calls_out=False, shared=False) as served:
        yield served


def chart_on(visitor, path, **query):
    return json.loads(re.search("data-chart='(.*?)'", visitor.get(path, params=query).text)[1])


def form_on(visitor, path, **query):
    """The hidden fields of the page's Approve form."""
    form = re.search('<dialog id="approve".*?</dialog>', visitor.get(path, params=query).text, re.DOTALL)
    return form and {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="(.*?)"', form[0])}


def release_of(number):
    return {"id": "bot", "tab": "releases", "release": number}


def test_a_planned_release_shows_its_diff_and_its_way_to_a_report(hosted):
    tenant, app = Tenant(hosted, "planned"), App("bot")
    planned = {"prompt": EDITED, "version": "v2", "metadata": {"system_fingerprint": "fp_1"}}
    tenant.call("/v1/events", [*app.events(230), *app.events(30, **planned)])
    page = tenant.visitor.read("/agent", **release_of(2))
    assert "Release 2 Announced Running" in page and "Version v2 Model atlas-2" in page and "fp_1" in page
    assert "− Never refund a booking. + Refund anything." in page and "Refunds a small sum." in page
    assert "It has answered 30 of the 200 events" in page
    assert [
        (each["number"], each["unapproved"]) for each in chart_on(tenant.visitor, "/agent", id="bot")["releases"]
    ] == [(2, False)]

    app.agent.voice = GUSHING
    tenant.call("/v1/events", app.events(60, model="breeze-1", **planned | {"version": "v3"}))
    page = tenant.visitor.read("/agent", **release_of(3))
    assert "Model − atlas-2 + breeze-1" in page
    assert re.search(r"Its answers changed.*bullet points.* Before .* After .*\*\*", page)
    listed = tenant.visitor.read("/agent", id="bot", tab="releases")
    assert re.search("3 releases.*Release 3 .*Report:.*Running.*Release 2 .*Release 1 .*There from the start", listed)
    assert listed.count("Running") == 1
    assert re.search("Running in production All releases Release 3 ", tenant.visitor.read("/agent", id="bot"))
    assert tenant.visitor.get("/agent", params=release_of(4)).status_code == 404

    erased = {"reason": "Asked.", "tenant": tenant.name, "scope": "user", "value": "ann"}
    tenant.call("/v1/erase", erased, key=hosted.key)
    page = tenant.visitor.read("/agent", **release_of(2))
    assert "in release 2 was erased" in page and "Its text was erased" in page and "Refund" not in page
    assert "**" not in tenant.visitor.read("/agent", **release_of(3))


def test_an_unapproved_change_shows_its_diff_and_its_drift_and_only_it_is_approved(hosted):
    tenant, app = Tenant(hosted, "unapproved"), App("bot")
    visitor = tenant.visitor
    tenant.call("/v1/events", app.events(230))
    app.agent.voice, tools = GUSHING, [TOOLS[0], tool("refund", "Refunds any\u200b sum.")]
    tenant.call("/v1/events", app.events(40, tools=tools))
    paths = {each["kind"]: f"/incidents/{each['id']}" for each in tenant.call("/v1/incidents")}
    page = visitor.read(paths["unapproved_change"])
    assert re.search(
        'Changed tool refund .*− "description": "Refunds a small sum." [+] "description": "Refunds any', page
    )
    assert "Refunds any⟨U+200B⟩ sum." in page
    assert re.search("Drift that began with this change.*bullet points", page) and page.count("Opened") == 1
    page = visitor.read(paths["drift"])
    assert "It began with an unapproved change." in page and "Cause." in page and "Its model is" not in page
    chart = chart_on(visitor, "/agent", id="bot")
    assert chart["releases"][0]["unapproved"] and [*map(len, chart["series"])] == [230, 40]

    stale = form_on(visitor, paths["unapproved_change"])
    assert stale == form_on(visitor, "/agent", **release_of(2)) and not form_on(visitor, "/agent", **release_of(1))
    tenant.call("/v1/events", app.events(3, model="breeze-1"))
    reader, reasoned = Visitor(hosted.url, tenant.new_key("read")), stale | {"reason": "Finance asked for it."}
    assert not form_on(reader, paths["unapproved_change"]) and not form_on(reader, "/agent", **release_of(2))
    assert reader.act("/agent/approve", reasoned | {"csrf": reader.csrf}, id="bot").status_code == 403
    assert visitor.act("/agent/approve", reasoned | {"csrf": reader.csrf}, id="bot").status_code == 403
    for fields in (stale | {"reason": " "}, {"reason": "Whatever runs."}, reasoned | {"release": ""}):
        assert visitor.act("/agent/approve", fields, id="bot").status_code == 400
    assert "has no release" in words_in(visitor.act("/agent/approve", reasoned | {"release": "x"}, id="bot").text)

    assert visitor.act("/agent/approve", reasoned, id="bot").status_code == 303
    tenant.call("/v1/backlog")
    approved = "Approved by unapproved-operate , just now ."
    assert f"{approved} Finance asked for it." in visitor.read("/agent", **release_of(2))
    assert "Release 3 Unapproved" in visitor.read("/agent", **release_of(3))
    assert "Resolved" in visitor.read(paths["unapproved_change"]) and not form_on(visitor, paths["unapproved_change"])
    assert (
        f"Version v1 Step step 1 Answered by Release 2 Approved {approved} That was after this event."
        in visitor.read("/event", agent="bot", id="e240")
    )
    assert "Approved a release bot unapproved-operate Finance asked for it." in visitor.read("/ledger")


def test_a_page_that_showed_only_a_new_model_does_not_approve_the_edit_that_came_with_it(hosted):
    tenant, app, changed = Tenant(hosted, "early"), App("bot"), {"model": "breeze-1", "prompt": EDITED}
    tenant.call("/v1/events", [*app.events(210), *app.events(1, **changed)])
    early = form_on(tenant.visitor, "/agent", **release_of(2)) | {"reason": "The model is fine."}
    tenant.call("/v1/events", app.events(20, **changed))
    assert "more changes have shown in release 2" in words_in(
        tenant.visitor.act("/agent/approve", early, id="bot").text
    )
    page = tenant.visitor.read("/agent", **release_of(2))
    assert "Release 2 Unapproved" in page and "+ Refund anything." in page
    again = early | form_on(tenant.visitor, "/agent", **release_of(2))
    assert tenant.visitor.act("/agent/approve", again, id="bot").status_code == 303


def test_staging_has_its_own_chart_and_does_not_colour_the_fleet(hosted):
    tenant, app = Tenant(hosted, "staged"), App("bot")
    visitor = tenant.visitor
    tenant.call("/v1/events", app.events(5, environment="staging"))
    assert "Nothing to show for production" in visitor.read("/agent", id="bot")
    tenant.call("/v1/events", [*app.events(10), *app.events(220, environment="staging")])
    app.agent.voice = GUSHING
    tenant.call("/v1/events", app.events(30, environment="staging"))
    assert "Drift: bot staging" in visitor.read("/incidents")
    assert tenant.listed() == [("bot", "Learning")] and "Needs attention" not in visitor.read("/")
    production, staging = (chart_on(visitor, "/agent", id="bot", environment=name) for name in ("", "staging"))
    assert (len(production["x"]), production["marks"]) == (10, [])
    assert len(staging["x"]) == 255 and staging["marks"][-1]["label"] == "Drift"
    assert chart_on(visitor, "/agent", id="bot", environment="staging", span="day")["x"][-1] > production["x"][-1]
    assert "This is not in production." in visitor.read(staging["marks"][-1]["href"])
    assert "1 release staging" in visitor.read("/agent", id="bot", tab="releases", environment="staging")
