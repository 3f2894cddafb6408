"""Events from a public topic claim their agents as a key's do."""

from keelwatch.records.base import Agent
from keelwatch.records.decisions import Enrolment
from keelwatch.stream_agents.state.agent_keys import UPGRADE_LASTS
from keelwatch.stream_agents.state.api_keys import KAFKA
from tests.support.stores import stepped


def test_a_topics_claims_follow_from_its_events_alone_and_are_made_once(tmp_path):
    said = {"request": "Hello?", "response": "Hello."}
    with stepped(tmp_path) as pipeline:
        keys = pipeline.store.agent_keys
        pipeline.send([{"agent_id": "old", **said}])
        keys.enrol(
            Enrolment.now(Agent("default", "new"), operator="other", app="other", declared={"kernel": "default"})
        )
        events = pipeline.take([{"agent_id": "new", "parent_id": "boss", **said}, {"agent_id": "old", **said}])
        claims = keys.claims_of_topic(events)
        assert claims == keys.claims_of_topic(events) and len({each.id for each in claims}) == 4
        keys.note(claims)
        boss, new, old = (keys.of(Agent("default", name)) for name in ("boss", "new", "old"))
        assert (boss.apps, boss.named) == ([], (KAFKA.app, events[0].received))
        assert (new.apps, new.declared_by, new.old_keys_until) == ([KAFKA.app], "", None)
        assert old.old_keys_until == events[1].received + UPGRADE_LASTS
        assert keys.claims_of_topic(events) == []
