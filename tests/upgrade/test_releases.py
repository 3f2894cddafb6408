"""The baselines that the last release learnt go on as their agents' first releases."""

from dataclasses import replace

import pytest

from keelwatch.cli.demo.fleet import GUSHING, PLAIN
from tests.support.apps import EDIT, FIRST, PROMPT, ROUTER, App
from tests.support.deployments import write_events
from tests.upgrade import release

CHAT = FIRST.but(tools=None)
CUT = CHAT.but(metadata={"finish_reason": "length"})
ROUTING = CHAT.but(prompt=ROUTER, voice=replace(PLAIN, openings=("billing", "travel"), closings=("",), length=(0, 0)))


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_the_upgrade_raises_nothing_and_leaves_no_blind_spell(embedded, tmp_path_factory, state_is_lost):
    def replay(*runs):
        found = embedded.json("replay", write_events(embedded.folder / "log.jsonl", [e for run in runs for e in run]))
        return sorted((alert["agent_id"], alert["kind"]) for alert in found["alerts"])

    edited, swapped, mixed = App("edited"), App("swapped"), App("mixed")
    cut, flaky, at_times_cut = App("cut"), App("flaky"), [*[CHAT] * 9, CUT]
    with release.running(release.unpack(tmp_path_factory.mktemp("release")), embedded):
        runs = edited.events(230, CHAT), swapped.events(230, CHAT), mixed.events(300, CHAT, ROUTING)
        assert replay(*runs, cut.events(210, CHAT), flaky.events(210, *at_times_cut)) == []
    if state_is_lost:
        embedded.run("rebuild")
    # The new SDK reports tools, and a batch is all of one step.
    assert (
        replay(edited.events(10), swapped.events(10), mixed.events(20, FIRST, ROUTING), mixed.events(80, ROUTING)) == []
    )
    assert [len(embedded.json("releases", name)) for name in ("edited", "swapped", "mixed")] == [1, 1, 2]
    learning = "SELECT agent_id, id, step FROM scores WHERE provisional AND toUInt32(substring(id, 2)) >= 200"
    assert embedded.json("sql", learning) == []
    assert embedded.json("releases", "edited")[0]["events"] == 240
    changed = FIRST.but(voice=GUSHING)
    assert replay(cut.events(6, CUT), flaky.events(60, *at_times_cut)) == [("cut", "drift")]
    assert replay(
        edited.events(20, FIRST.but(prompt=PROMPT + EDIT)), swapped.events(30, changed), mixed.events(30, changed)
    ) == [
        ("edited", "unapproved_change"),
        ("mixed", "drift"),
        ("swapped", "drift"),
    ]


def test_a_swap_that_was_under_way_stays_open_until_it_is_rolled_back(embedded, tmp_path_factory):
    def drifts(events):
        embedded.run("replay", write_events(embedded.folder / "log.jsonl", events))
        return [each["kind"] for each in embedded.json("incidents", "list")]

    app, swapped = App("swapped"), CHAT.but(model="breeze-1", voice=GUSHING)
    with release.running(release.unpack(tmp_path_factory.mktemp("release")), embedded):
        assert drifts(app.events(230, CHAT) + app.events(30, swapped)) == ["drift"]
    assert drifts(app.events(100, swapped)) == ["drift"]
    assert drifts(app.events(60, CHAT)) == []
