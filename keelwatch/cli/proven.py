"""Shows proven records to a person. Everything shown is read from the records and their committed texts."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from keelwatch.cli.output import counted, say, shown, when
from keelwatch.provenance.attribution import APPROVING_KINDS

SHOWN_CHARS = 1_000

Proven = Mapping[str, Any]

_STATUS_STYLES = {"blocked": "bold red", "failed": "bold yellow"}
_STATUSES = {
    "initial": "initial: the agent ran on it from the start",
    "announced": "announced by a new version, and approved by no operator",
}
_ORDERS = {
    "before": "before the answer",
    "after": "after the answer",
    "before_arrival": "before the event arrived, but after the answer by the app's clock",
}


def print_records(records: Sequence[Proven], releases: Iterable[Proven]) -> None:
    """`releases` are the records' attributions."""
    for record in records:
        say(f"{record['kind']} {record['id']} of {record['agent_id']}, at {record['time']}", "bold")
        if record["kind"] == "interaction":
            _print_content(record)
        else:
            _field(*_finding(record))
    for release in releases:
        _print_release(f"{release['event_id']} was answered by release {release['number']}", release, records)
        _field("version", release["version"])
        _print_standing(release)


def print_conversation(subject: Mapping[str, Any], records: Sequence[Proven], releases: Sequence[Proven]) -> None:
    answered = {(release["agent_id"], release["event_id"]): release for release in releases}
    copies: dict[tuple[str, str], list[Proven]] = defaultdict(list)
    findings: dict[tuple[str, str], dict[str, Proven]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: datetime.fromisoformat(record["received"])):
        if record["kind"] == "interaction":
            copies[record["agent_id"], record["id"]].append(record)
        elif record["kind"] not in ("release", *APPROVING_KINDS):
            for event_id in {record["event_id"], *record.get("event_ids", ())}:
                findings[record["agent_id"], event_id].setdefault(record["id"], record)
    events = sorted((first for first, *_ in copies.values()), key=lambda event: datetime.fromisoformat(event["time"]))
    statuses = Counter(event["tool_status"] for event in events)
    narrowed = f", {subject['agent_id']} only" if subject["agent_id"] else ""
    say(f"Conversation {subject['conversation_id']}{narrowed}", "bold")
    say(
        f"{counted(statuses[None], 'exchange')} and {counted(len(events) - statuses[None], 'tool call')}: "
        + ", ".join(f"{statuses[status]:,} {status}" for status in ("validated", "blocked", "failed"))
    )
    for number, event in enumerate(events, 1):
        key, status = (event["agent_id"], event["id"]), event["tool_status"]
        did = f"called {event['tools'][0]}: {status}" if status else "answered"
        say()
        say(f"{number}. {when(event['time'])}, {event['agent_id']} {did}", _STATUS_STYLES.get(status, "bold"))
        _field("event", event["id"] + f" ({event['purpose']})" * (event["purpose"] != "live"))
        _print_content(event)
        for copy in copies[key][1:]:
            _field("sent again", "the same" if copy["digest"] == event["digest"] else "with other content, not counted")
        for finding in findings[key].values():
            _field(*_finding(finding))
        if release := answered.get(key):
            _field("release", f"{release['number']}" + f", version {release['version']}" * bool(release["version"]))
            _print_standing(release)
    for release in {(release["agent_id"], release["release"]): release for release in releases}.values():
        say()
        _print_release(f"Release {release['number']}", release, records)
    say()


def _print_release(title: str, release: Proven, records: Iterable[Proven]) -> None:
    say(f"{title} of {release['agent_id']}", "bold")
    for name in ("step", "environment", "model"):
        _field(name, release[name])
    _field("sampling", "; ".join(release["sampling"]))
    _field("prompt digest", release["template_digest"])
    key = ("release", release["agent_id"], release["release"])
    revisions = (each for each in records if (each["kind"], each["agent_id"], each.get("release")) == key)
    templates = [_details(each).get("template") for each in sorted(revisions, key=lambda each: each["revision"])]
    _field("system prompt", next(filter(None, reversed(templates)), None))
    for name, digests in sorted((release["tool_digests"] or {}).items()):
        _field(f"tool {name}", ", ".join(digests) or "defined anew for each request")


def _print_standing(release: Proven) -> None:
    then, now = release["status_at_answer"], release["status"]
    _field("status", _STATUSES.get(now, now) if then == now else f"{then} at the time of the answer, and now {now}")
    for approval in release["approvals"]:
        how = "approved by" if approval["kind"] == "approval" else "baseline accepted by"
        _field(how, f"{approval['operator']}, at {when(approval['time'])}, {_ORDERS[approval['order']]}")
        _field("reason", approval["reason"])
    for name in release["unproven_approvals"]:
        _field("not proved", f"the approval {name}, whose entry is not in this file")


def _print_content(event: Proven) -> None:
    if not (text := event["text"]):
        _field("text", "erased, or left out of this file")
        return
    use = _details(event).get("tool_use", {})
    _field("arguments" if use else "request", text["request"])
    _field("result" if use else "response", text["response"])
    _field("asked for", None if use else ", ".join(event["tools"]))
    _field("raised", use.get("error"))
    _field("injected fault", use.get("fault"))
    for gate in use.get("gates", ()):
        verdict = "passed" if gate["passed"] else "failed"
        _field(f"{gate['phase']}-gate {gate['name']}", ": ".join(filter(None, [verdict, gate["message"]])))


def _finding(record: Proven) -> tuple[str, str]:
    reason = _details(record).get("reason") or record.get("summary") or record.get("reason") or ""
    match record["kind"]:
        case "score":
            return "score", record["tier"] if record["score"] is None else f"{record['score']} ({record['tier']})"
        case "verdict":
            return "verdict", ": ".join(filter(None, [record["verdict"], reason]))
        case "suspect_result":
            return "suspect result", ": ".join(filter(None, [f"{record['hardening']} on {record['tool']}", reason]))
        case "hijack":
            passages = (call["passage"] for call in _details(record).get("calls", ()))
            return "hijack", ": ".join(filter(None, [record["tool"], "; ".join(passages)]))
        case "release":
            return "release", f"{record['number']}, revision {record['revision']}, {record['status']}"
        case "approval" | "baseline_accepted":
            return "operator", record["operator"]
        case "redaction":
            return "erased from it", ", ".join(record["removed"])
        case "certificate":
            claims = _details(record).get("certificate", {}).get("claims", ())
            counts = ", ".join(f"{record[status]} {status}" for status in ("verified", "refuted", "refused"))
            return "claims", "; ".join([counts, *(c["text"] for c in claims if c["status"].lower() == "refuted")])
    return record["kind"].replace("_", " "), reason or record["id"]


def _details(record: Proven) -> dict[str, Any]:
    return dict(json.loads(record["text"]["details"])) if record["text"] else {}


def _field(name: str, value: str | None) -> None:
    if value:
        say(f"  {name}: {shown(value, SHOWN_CHARS)}")
