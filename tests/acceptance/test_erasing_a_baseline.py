"""Erasing the events that an agent learnt from, on either runtime."""

from tests.support.traffic import traffic


def sent(agent, count, swap_at):
    """One user has all the events before the swap."""
    events = traffic(agent, count, swap_at=swap_at)
    return [event | {"user_id": "public" if n >= swap_at else f"tester-{agent}"} for n, event in enumerate(events)]


def alerts(served, agent):
    return [(alert["alert"], alert["state"]) for alert in served.findings("alert", agent)]


def test_drift_stays_open_without_the_baselines_user_and_resolves_after_a_rebuild(served):
    events = sent("drifting", 800, 260)
    served.send(events[:400])
    served.run("erase", "--user", "tester-drifting")
    served.send(events[400:])
    assert alerts(served, "drifting") == [("drift", "opened"), ("drift", "confirmed")]

    served.run("rebuild")
    served.send([event | {"id": f"back-{event['id']}"} for event in traffic("drifting", 460)[260:]])
    assert alerts(served, "drifting")[2:] == [("drift", "resolved")]
    assert served.value("SELECT countIf(tier = 'learning') FROM interactions WHERE agent_id = 'drifting'") == 200
    assert served.problems() == []


def test_a_new_baseline_outlives_one_event_then_all_and_its_alert_cites_none_of_them(served):
    events = sent("accepted", 360, 300)
    served.send(events[:100])
    served.run("erase", "--event", "e7", "--agent", "accepted")
    served.send(events[100:210])
    assert served.value("SELECT countIf(tier = 'learning') FROM interactions WHERE agent_id = 'accepted'") == 201

    served.api.post("/v1/baseline", {"agent_id": "accepted", "event_ids": [f"e{n}" for n in range(10, 210)]})
    served.run("erase", "--event", "e50", "--agent", "accepted")
    served.run("erase", "--user", "tester-accepted")
    served.restart().send(events[210:])

    (opened,) = (alert for alert in served.findings("alert", "accepted") if alert["state"] == "opened")
    assert opened["alert"] == "drift" and 300 <= int(opened["event_id"][1:]) < 330
    assert len(opened["before_ids"]) == 3 and all(int(event_id[1:]) >= 210 for event_id in opened["before_ids"])
    assert served.value("SELECT countIf(tier = 'learning') FROM interactions WHERE agent_id = 'accepted'") == 201
