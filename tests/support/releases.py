"""Seals scores, releases and approvals that a test writes itself, so that it decides which release answered what."""

from datetime import UTC, datetime

from keelwatch.records.base import Agent, Text
from keelwatch.records.findings import Score
from keelwatch.records.releases import Release

BOT = Agent("default", "bot")


def tool(name, description="Does it.", **properties):
    schema = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def release(number, revision=1, *, agent=BOT, text=None, **fields):
    usual = {"step": "step 1", "status": "initial", "began": datetime.now(UTC), "began_id": "none"}
    usual |= {"predecessor": f"r{number - 1}" if number > 1 else None, "text": text and Text.of(**text)}
    return Release.now(agent, release=f"r{number}", number=number, revision=revision, **usual | fields)


def seal(pipeline, *records):
    pipeline.log.append(records)
    while pipeline.step("seal"):
        pass


def answer(pipeline, ids, release_id, *, step_scored="step 1", score=0.1, provisional=False, **fields):
    """Events with these ids, and a score for each that names this release."""
    usual = {"agent_id": BOT.id, "request": "Where is my order?", "response": "It left this morning."}
    events = pipeline.take([{"id": name, **usual, **fields} for name in ids])
    reading = {"score": score, "tier": "ok", "provisional": provisional, "identity_distance": None, "trend": score}
    reading |= {"thresholds": (0.3, 0.5, 0.7), "release": release_id, "step": step_scored}
    seal(pipeline, *(Score.caused_by(event, event_id=event.id, model=event.model, **reading) for event in events))
    return events
