"""Baselines from events that are taken to be good: those that an operator accepts, and those from before an upgrade."""

from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence

from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.records.base import Interaction, Record
from keelwatch.records.findings import BaselineAccepted
from keelwatch.releases.authority import Policy
from keelwatch.releases.configuration import configuration_of
from keelwatch.releases.release import Approver, KnownRelease
from keelwatch.releases.tracker import FIRST_BASELINE, ReleaseTracker
from keelwatch.stream_agents.stages.score import health, releases
from keelwatch.stream_agents.stages.score.alerts import Scoring, baseline_ready, ended
from keelwatch.stream_agents.stages.score.features import Features
from keelwatch.stream_agents.state.baselines import BaselineTests, ReleaseBaseline

# A release counts as part of an old baseline's mix if it has this share of so many of the latest events.
_IN_THE_MIX, _LATEST = 0.1, 200
_OVERLAP = 20  # Events for which a release may go on beside the one that replaces it.


def accept(
    scoring: Scoring,
    accepted: BaselineAccepted,
    events: Sequence[Interaction],
    features: Sequence[Features],
    key: bytes,
) -> Iterator[Record]:
    """Each release among the events gets its own of them as its baseline, and is approved if it was not."""
    state, tracker, why = scoring.state, scoring.state.releases, f"{accepted.operator} accepted a new baseline"
    reason = "Its answers were accepted as a baseline."
    approver = Approver(id=accepted.id, operator=accepted.operator, reason=reason, time=accepted.received)
    groups: dict[str | None, list[tuple[Interaction, Features]]] = defaultdict(list)
    if tracker and events and not accepted.release:
        owners = yield from _assign(scoring, tracker, events, key, approver)
        for event, each in zip(events, features, strict=True):
            if event.id in owners:
                groups[owners[event.id].id].append((event, each))
    else:
        groups[accepted.release] = [*zip(events, features, strict=True)]
    for release_id, own in groups.items():
        known = tracker.all() if tracker else ()
        release = next(
            (r for r in known if r.id == release_id or (not release_id and r.baseline == FIRST_BASELINE)), None
        )
        if release_id and release is None:
            continue
        if tracker and release and not release.is_approved:
            yield from releases.approved(scoring, tracker, release, approver, why)
        baseline = state.baseline(release.baseline if release else FIRST_BASELINE)
        yield from ended(scoring, baseline, release, why)
        baseline.tests = BaselineTests(health=baseline.tests.health)
        baseline.tests.health.failures.settle(accept=True)
        health.learn(baseline.tests.health, [event for event, _ in own], key)
        for counts in (each.certificate["counts"] for _, each in own if each.certificate):
            if counts["verified"] or counts["refuted"]:
                baseline.tests.mistakes.learn(wrong=counts["refuted"] > 0)
        observations = (each.observation for _, each in own)
        baseline.detector = DriftDetector.from_baseline(observations, false_alarm_every=state.false_alarm_every)
        if baseline.detector.ready:
            yield from baseline_ready(scoring, release)


def adopt(scoring: Scoring, events: Sequence[Interaction], key: bytes) -> Iterator[Record]:
    """Reads the releases of an agent that version 0.1.0 scored from these of its events, and gives them its baseline.

    The busiest keeps it whole. But a baseline of several steps is no match for any one, so each then gets its share.
    """
    state = scoring.state
    old = state.baseline(FIRST_BASELINE)
    # Out of reach of the releases that came and went among the events.
    state.baselines = {}
    state.releases, state.replaced = (tracker := ReleaseTracker(agent_key=scoring.cause.agent.key)), True
    owners = yield from _assign(scoring, tracker, events, key, None)
    state.baselines = {FIRST_BASELINE: old}
    known = [each for each in tracker.all() if not each.environment]
    for release in known:
        yield releases.naming(scoring, tracker, release, [name for name, owner in owners.items() if owner is release])
    heirs = {each.id: _heir_of(each, known) for each in known}
    latest = Counter(heirs[owners[e.id].id].id for e in events[-_LATEST:] if e.id in owners and not e.environment)
    ranked = sorted((each for each in known if heirs[each.id] is each), key=lambda each: -latest[each.id])
    if not ranked:
        return
    newest = {event.id for event in events[-_LATEST:]}
    answered = {*old.detector.baseline.ids, *(() if old.tests.incidents.get("drift") else old.detector.recent.ids)}
    for release in known:
        release.baseline = FIRST_BASELINE if release is ranked[0] else release.id
    is_mixed = len(ranked) > 1 and latest[ranked[1].id] >= _IN_THE_MIX * latest.total()
    detector, is_shared_out = old.detector, is_mixed and "drift" not in old.tests.incidents
    if is_shared_out:
        yield from ended(scoring, old, ranked[0], "each step now has a baseline of its own", ["traffic_shift"])
    for release in known if is_shared_out else [each for each in known if each is not ranked[0]]:
        own = _events_of(release, owners, heirs)
        usual, recent = (_share(rows, own) for rows in (detector.baseline, detector.recent))
        tests = old.tests if release is ranked[0] else BaselineTests(mistakes=old.tests.mistakes.inherited())
        state.baselines[release.baseline] = ReleaseBaseline(detector.restarted(usual, recent), tests)
    for release in known:
        baseline = state.baselines[release.baseline]
        own = _events_of(release, owners, heirs)
        its = [event for event in events if event.id in own]
        # An agent may have been tested for a while already, if the ledger was away.
        if baseline.tests.incidents.keys() <= {"drift", "mistakes", "traffic_shift"}:
            health.learn(baseline.tests.health, [event for event in its if event.id in answered], key)
            health.learn_failures(baseline, [event for event in its if event.id in newest], key)


def _events_of(
    release: KnownRelease, owners: Mapping[str, KnownRelease], heirs: Mapping[str, KnownRelease]
) -> set[str]:
    """The ids of its own, and of those of the releases that it runs in place of."""
    return {event_id for event_id, owner in owners.items() if release.id in (owner.id, heirs.get(owner.id, owner).id)}


def _heir_of(release: KnownRelease, known: Sequence[KnownRelease]) -> KnownRelease:
    """The release that runs in its place now, or else itself. It is held to the old baseline, as before."""
    later = [
        each for each in known if each.step == release.step and each.first > max(release.first, release.last - _OVERLAP)
    ]
    heir = max(later, key=lambda each: each.last, default=release)
    return _heir_of(heir, known) if heir.last > release.last else release


def _assign(
    scoring: Scoring, tracker: ReleaseTracker, events: Sequence[Interaction], key: bytes, approver: Approver | None
) -> Generator[Record, None, dict[str, KnownRelease]]:
    """Returns each event's release, by its id."""
    owners: dict[str, KnownRelease] = {}
    for event in events:
        placed = tracker.take(seen := configuration_of(event, key), Policy(known_good=True, approver=approver))
        if placed.release:
            owners |= dict.fromkeys((*placed.moved, event.id), placed.release)
        yield from releases.retire(scoring, tracker, placed)
        yield from releases.sealed(scoring, tracker, placed, event, seen)
    return owners


def _share(rows: EventRows, ids: Collection[str]) -> EventRows:
    return rows.at(place for place, event_id in enumerate(rows.ids) if event_id in ids)
