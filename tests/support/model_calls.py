"""Seals model calls with scores that a test writes itself, so that it decides what was found in each."""

from datetime import UTC, datetime, timedelta

from keelwatch.records.findings import Score
from tests.support.releases import seal

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
_FOUND = ("faults", "seconds", "input_tokens", "output_tokens")
_READING = {"kernel": "k", "score": 0.1, "tier": "ok", "provisional": False, "identity_distance": None, "trend": 0.1}


def seal_calls(pipeline, agent_id, calls, *, tenant="default"):
    """Each is the fields of an event and of its score, a minute after the last. Returns the scores."""
    usual = {"agent_id": agent_id, "request": "Where is my order?", "response": "It left this morning."}
    events = [
        {"id": f"e{n}", "time": (NOON + timedelta(minutes=n)).isoformat(), **usual}
        | {name: value for name, value in call.items() if name not in _FOUND}
        for n, call in enumerate(calls)
    ]
    scores = [
        Score.caused_by(
            event,
            event_id=event.id,
            thresholds=(0.3, 0.5, 0.7),
            **_READING,
            **{"faults": ()} | {name: call[name] for name in _FOUND if name in call},
        )
        for event, call in zip(pipeline.take(events, tenant), calls, strict=True)
    ]
    seal(pipeline, *scores)
    return scores
