"""The intake stage, the one way in. It validates, masks and salts an event, and gives it an id and a tenant."""

import contextlib
import heapq
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic_core import to_json

from keelwatch import limits
from keelwatch.errors import BadInputError, fault_of
from keelwatch.precedence import give_way
from keelwatch.producers.files.origins import as_first_stored, first_form
from keelwatch.provenance.call_keys import CallKey
from keelwatch.provenance.conversation_ids import conversation_of
from keelwatch.provenance.keys import Key
from keelwatch.queries.history import SealedHistory
from keelwatch.records.base import Agent, Interaction, Purpose, Text, derive_id
from keelwatch.records.event import ALSO_METADATA, Event
from keelwatch.records.findings import Rejection
from keelwatch.records.masking import Masker
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical, new_event_id, parse_json, plain_text, shortened, uncut
from keelwatch.records.resent import ResentItems
from keelwatch.records.tool_definitions import digests_of
from keelwatch.records.wire import encode
from keelwatch.settings import Settings
from keelwatch.stream_agents.calls.admission import copies_within_keys, set_apart, unapproved
from keelwatch.stream_agents.calls.copies import NewCall
from keelwatch.stream_agents.calls.matcher import CallMatcher
from keelwatch.stream_agents.ports.log import SLOTS, Message
from keelwatch.stream_agents.stage import BatchResult, Stage
from keelwatch.stream_agents.state.agent_keys import AgentKeyStore, refusal
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.probe_queue import ProbeQueue
from keelwatch.stream_agents.state.probe_ties import ProbeTies
from keelwatch.stream_agents.state.probe_traffic import ProbeTraffic

# JSON spells a character in at most six bytes, and details are escaped a second time.
_SURELY_FITS = limits.STORED_BYTES // 16
# On a topic that we did not make, the sender's clock sets a message's time, and that must not steer retention.
_BELIEVED_WAIT = timedelta(hours=1)


class Submission(NamedTuple):
    """One event as a sender gave it, not yet validated."""

    place: str
    """Where the sender can find it, such as "traffic.jsonl:12"."""
    content: object
    """Bytes are JSON yet to be parsed."""
    origin: str | None = None
    """What tells it from others with the same content, if it may be offered again with no id."""
    fault: str | None = None
    """Why its reader could not read it."""
    time: datetime | None = None
    """Stands for the event's time, if it gives none."""
    salt: str | None = None
    """For its text, in the place of a random one."""
    undo: Json | None = None
    """Of a file's row: leads back to it as the first release read it."""
    tool_digests: dict[str, str] | None = None
    """Of its tools as they were sent, if it was masked before it came here."""
    tracer: str = ""
    """The instrumentation that made its span. Two of them may report one call."""
    caller: Caller | None = None
    """Whose key it came with."""
    arrived: datetime | None = None
    """When it reached Keelwatch, if it has waited since."""


class _Earlier(NamedTuple):
    key: tuple[str, str, str]
    submission: Submission


class Intake(Stage):
    """Turns submissions into records. The API calls `take`, and in a cluster it is a stage over the public topics."""

    name = "intake"

    def __init__(
        self,
        settings: Settings,
        digest_key: Key,
        probes: ProbeQueue,
        history: SealedHistory,
        matcher: CallMatcher | None = None,
        agent_keys: AgentKeyStore | None = None,
    ) -> None:
        self._agent_keys = agent_keys
        self._key, self._history, self._settings, self._matcher = digest_key, history, settings, matcher
        self._tool_salt = tool_salt(digest_key)
        self._masker = masker = Masker(settings.masking)
        self._cleaning = ResentItems(uncut, lambda value: shortened(masker.mask(value)))
        self._probe_traffic = ProbeTraffic(probes, settings.identity, self._masker)
        self._probe_ties = ProbeTies(probes, settings, self._digest)

    def take(
        self,
        submissions: Iterable[Submission],
        *,
        tenant: str,
        source: str,
        purpose: Purpose = "live",
        received: datetime | None = None,
    ) -> list[Interaction | Rejection]:
        """One record for each submission. The tenant comes from the key or the topic, never the payload."""
        given = list(submissions)
        records, calls = self._read(given, tenant, source, purpose, received or datetime.now(UTC))
        sent = [(s.caller, r) for s, r in zip(given, records, strict=True) if s.caller and isinstance(r, Interaction)]
        with copies_within_keys(self._agent_keys, sent) if self._agent_keys else contextlib.nullcontext():
            self._match(calls)
        return records

    def _read(
        self, submissions: Sequence[Submission], tenant: str, source: str, purpose: Purpose, now: datetime
    ) -> tuple[list[Interaction | Rejection], list[NewCall]]:
        """The records, and those of them that may be another report of a call."""
        records: list[Interaction | Rejection] = []
        calls: dict[int, NewCall] = {}
        earlier: dict[int, _Earlier] = {}
        for submission, salt in zip(submissions, _salts(len(submissions)), strict=True):
            give_way()
            try:
                call, first = self._accept(submission, tenant, source, purpose, now, salt)
            except Exception as error:
                records.append(self._set_aside(submission, fault_of(error), tenant, source, now))
                continue
            record, calls[len(records)] = call.event, call
            # These ask the store, and its outage is no fault of the event.
            arrived = submission.arrived or now
            if record.purpose != "probe" and self._probe_traffic.includes(record.agent, record.text, arrived):
                record.purpose = "probe"
            if first:
                earlier[len(records)] = first
            records.append(record)
        sent = {n: (caller, call.event) for n, call in calls.items() if (caller := submissions[n].caller)}
        strange = unapproved(self._agent_keys, sent) if self._agent_keys else {}
        self._probe_ties.mark([call.event for n, call in calls.items() if n not in strange], now)
        for place, standing in strange.items():
            caller, event = sent[place]
            if event.environment:
                continue
            del calls[place]
            earlier.pop(place, None)
            if standing == "reserved":
                reason = refusal(caller, event.agent_id, standing)
                records[place] = self._set_aside(submissions[place], reason, tenant, source, now)
            else:
                set_apart(event)
        # A row that was replayed before the upgrade is taken as it was then, so that it is a duplicate.
        stored = self._history.events([first.key for first in earlier.values()]) if earlier else {}
        for place, first in earlier.items():
            if found := stored.get(first.key):
                (again,), _ = self._read([first.submission], tenant, source, purpose, now)
                if isinstance(again, Interaction) and (again.digest == found.digest or again.id != records[place].id):
                    records[place] = again
                    del calls[place]
        # Known-good traffic is given on purpose, whether or not it was live.
        return records, [] if purpose == "seed" else [*calls.values()]

    def _match(self, calls: Sequence[NewCall]) -> None:
        if self._matcher:
            self._matcher.match(calls)

    def process(self, batch: Sequence[Message]) -> BatchResult:
        """A producer may scatter an agent's events over partitions. Those in one batch are merged by time."""
        runs: dict[Agent, dict[str, list[Interaction | Rejection]]] = defaultdict(lambda: defaultdict(list))
        now, taken, calls = datetime.now(UTC), [], defaultdict[str, list[NewCall]](list)
        for message in batch:
            place = f"{message.chain}, offset {message.offset // SLOTS}"
            tenant, salt = message.topic.partition(".")[2], self._digest(["salt", place])
            submission = Submission(place, message.value, origin=place, time=message.time, salt=salt)
            received = message.time if now - _BELIEVED_WAIT < message.time < now else now
            (record,), call = self._read([submission], tenant, "kafka", "live", received)
            taken.append(record)
            calls[tenant] += call
        in_production = [each for each in taken if isinstance(each, Interaction) and not each.environment]
        keys = self._agent_keys
        claims = keys.claims_of_topic(in_production) if keys else []
        for of_a_tenant in calls.values():
            self._match(of_a_tenant)
        for message, record in zip(batch, taken, strict=True):
            runs[record.agent][message.chain].append(record)
        merged = (heapq.merge(*chains.values(), key=lambda record: record.time) for chains in runs.values())
        events = [record for records in merged for record in records]
        return BatchResult([*claims, *events], lambda: not keys or keys.note(claims))

    def _accept(
        self, submission: Submission, tenant: str, source: str, purpose: Purpose, now: datetime, salt: str
    ) -> tuple[NewCall, _Earlier | None]:
        """The record and, for a file's row, how the first release would have known it if that was otherwise."""
        content = submission.content
        if submission.fault:
            raise BadInputError(submission.fault)
        if isinstance(content, bytes):
            if len(content) > limits.EVENT_BYTES:
                raise BadInputError(f"larger than {limits.EVENT_BYTES // limits.MIB} MiB")
            content = parse_json(content)
        value, masked = self._cleaning.through(content, tenant)
        event = Event.parse(masked)
        if submission.caller and (why := submission.caller.beyond_limit(event.agent_id)):
            raise BadInputError(why)
        details = _details_of(event, masked)
        text = Text(
            salt=submission.salt or salt,
            request=event.request or "",
            response=event.response or "",
            details=canonical(details),
        )
        said = (event.request, event.response, text.details, event.conversation_id, event.parent_id, event.model)
        if event.probe:
            purpose = "probe"
        elif event.injected:
            purpose = "injected"
        record = Interaction(
            tenant=tenant,
            agent_id=event.agent_id,
            # From the unmasked value, since two rows may differ in nothing but a secret.
            id=event.id or self._new_id(value, submission.origin),
            time=event.time or submission.time or now,
            received=now,
            text=text,
            source=source,
            key=submission.caller and submission.caller.name,
            # For texts alone these are the bytes of `canonical`, which takes several times as long.
            digest=self._key.sign(to_json(said))[:32],
            conversation_id=event.conversation_id,
            parent_id=event.parent_id,
            model=event.model,
            tools=event.tool_names(),
            tool_status=event.tool_use and event.tool_use.status,
            has_request=event.request is not None,
            has_response=event.response is not None,
            purpose=purpose,
            dropped=event.dropped,
            version=event.version,
            environment=self._settings.environment_of(event.environment),
            step=event.step,
        )
        record.conversation_id = conversation_of(record, self._key, details)
        metadata, seconds = details.get("metadata", {}), event.tool_use.seconds if event.tool_use else event.seconds
        call = NewCall(record, metadata, seconds, CallKey.of(record, metadata, submission.tracer, self._key))
        record.call_key = str(call.key) or None
        if event.tool_definitions is not None:
            record.tool_definitions, record.tool_digests = self._tools(event.tool_definitions, value)
            record.tool_digests = submission.tool_digests or record.tool_digests
        if (
            len(text.details) + len(record.tool_definitions or "") > _SURELY_FITS
            and len(encode(record)) > limits.STORED_BYTES
        ):
            raise BadInputError(f"larger than {limits.STORED_BYTES // limits.MIB} MiB, even with long texts cut")
        first = first_form(value, None if event.id else submission.origin, submission.undo and uncut(submission.undo))
        if first is None:
            return call, None
        key = (tenant, event.agent_id, event.id or self._new_id(*first))
        return call, _Earlier(
            key, Submission(submission.place, as_first_stored(first[0], key[2]), caller=submission.caller)
        )

    def _tools(self, masked: list[Json], sent: Json) -> tuple[str, dict[str, str]]:
        """The definitions as they are stored, and their digests as they were sent, which the SDK can work out too."""
        digests = digests_of(sent["tool_definitions"], self._tool_salt)
        return canonical(masked), {self._masker.text(name): digest for name, digest in digests.items()}

    def _set_aside(self, submission: Submission, reason: str, tenant: str, source: str, now: datetime) -> Rejection:
        try:
            kept, about = excerpt(submission.content, self._masker), _identifiers(submission.content)
        except Exception:
            # What tripped intake may trip this too, and what cannot be masked is not kept.
            kept, about = "", {}
        return Rejection(
            tenant=tenant,
            agent_id="",
            id=derive_id("rejection", submission.place, reason, self._digest(kept)),
            time=now,
            received=now,
            text=Text(
                salt=submission.salt or secrets.token_hex(16), details=canonical({"input": kept, "about": about})
            ),
            source=source,
            place=plain_text(submission.place),
            reason=self._masker.text(plain_text(reason)),
        )

    def _new_id(self, value: object, origin: str | None) -> str:
        return new_event_id() if origin is None else self._digest([value, origin])

    def _digest(self, value: object) -> str:
        # Keyed, because ids and digests outlive erased text, and must not confirm a guess at it.
        return self._key.sign(canonical(value).encode())[:32]


def tool_salt(digest_key: Key) -> str:
    """The salt of this store's digests of tool definitions. Apps that must check their own are given it."""
    return digest_key.sign(b"tool definitions")[:32]


def _salts(count: int) -> list[str]:
    """Drawn at once, since at each call of the system another thread takes the interpreter."""
    return secrets.token_bytes(16 * count).hex(" ", 16).split()


def _details_of(event: Event, given: Json) -> Json:
    """Fields that Keelwatch does not know are kept, among the metadata."""
    labels = {name: given[name] for name in ALSO_METADATA if name in given}
    metadata = {**labels, **(event.model_extra or {}), **(event.metadata or {})}
    details = {
        "user_id": event.user_id,
        "messages": event.messages,
        "tool_calls": event.tool_calls,
        "tool_use": event.tool_use and event.tool_use.model_dump(exclude={"arguments", "result"}, exclude_none=True),
        "metadata": metadata,
    }
    return {name: value for name, value in details.items() if value}


def _identifiers(content: object) -> dict[str, str]:
    """By these an erasure finds input that was set aside. The excerpt may end before them."""
    with contextlib.suppress(BadInputError):
        if isinstance(content, bytes) and len(content) <= limits.EVENT_BYTES:
            content = parse_json(content)
    given = content if isinstance(content, dict) else {}
    found = {name: given.get(name) for name in ("id", "conversation_id", "user_id")}
    return {
        name: plain_text(str(v).strip()[: limits.NAME_CHARS]) for name, v in found.items() if isinstance(v, str | int)
    }


def excerpt(content: object, masker: Masker) -> str:
    """The masked start of an input that is set aside."""
    # More is masked than is kept, so that a secret is seen whole where the excerpt ends.
    looked_at = 4 * limits.KEPT_CHARS
    if isinstance(content, bytes):
        content = content[: 4 * looked_at].decode(errors="replace")
    try:
        if isinstance(content, str):
            # Read as UTF-8, a secret in UTF-16 has a NUL after each letter.
            text = plain_text(content[:looked_at].replace("\0", ""))
            if text.startswith("{"):
                with contextlib.suppress(BadInputError):
                    content = uncut(parse_json(text))
        if not isinstance(content, str):
            # In a list it is not taken for an event, so a secret in the place of an id is masked too.
            text = canonical(masker.mask([uncut(content)])[0])[:looked_at]
    except BadInputError:
        return ""
    text = masker.text(text)
    return text if len(text) <= limits.KEPT_CHARS else text[: limits.KEPT_CHARS - 1] + "…"
