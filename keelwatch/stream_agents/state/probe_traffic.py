"""Tells the events that a probe caused from those of users, for an agent that is probed through an endpoint."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from keelwatch.divergence.canaries import CANARIES
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.records.base import Agent, Text
from keelwatch.records.masking import Masker
from keelwatch.records.messages import latest_first
from keelwatch.stream_agents.state.probe_queue import ProbeQueue

_ECHO = timedelta(minutes=10)


class _Use(NamedTuple):
    """Where Keelwatch says some words."""

    script: str | None = None
    """The digest of a scripted probe. None for a canary, or a probe of one prompt."""
    after: str | None = None
    """The turn before."""


class ProbeTraffic:
    """Recognises a probe that an agent behind an endpoint reports like any other request."""

    def __init__(self, queue: ProbeQueue, identity_folders: Sequence[Path], masker: Masker) -> None:
        self._queue, self._folders, self._masker = queue, identity_folders, masker

    @functools.cached_property
    def _uses(self) -> dict[str, set[_Use]]:
        """By the words as an event has them, which is masked."""
        catalog, uses = Catalog(self._folders), defaultdict(set)
        probes = [probe for pack in catalog.names().probes for probe in catalog.probes(pack)]
        scripts = [(p.digest, p.turns) if isinstance(p, ScriptedProbe) else (None, (p.prompt,)) for p in probes]
        for script, turns in [*scripts, *((None, (prompt,)) for prompt in CANARIES)]:
            masked = [self._masker.text(turn).strip() for turn in turns]
            for words, after in zip(masked, [None, *masked], strict=False):
                uses[words].add(_Use(script, after))
        return dict(uses)

    def includes(self, agent: Agent, text: Text | None, now: datetime) -> bool:
        """Only around a run. At any other time the same words come from a user, and are scored.

        Users say "Yes, go ahead." too. So a later turn must follow its probe's turn before, if the event tells.
        """
        if text is None or not (uses := self._uses.get(text.request.strip())):
            return False
        work, past = self._queue.work.get(agent.key), self._queue.past(agent)
        run, is_recent = work and work.run, past.last_asked is not None and now - past.last_asked < _ECHO
        if not (run or is_recent):
            return False
        asked = {None, *(past.scripts if is_recent else ()), *(m.digest for m in (run.scripts.values() if run else ()))}
        before = _question_before(text)
        return any(use.script in asked and (None in (use.after, before) or use.after == before) for use in uses)


def _question_before(text: Text) -> str | None:
    questions = (message.text() or "" for message in latest_first(text.detail("messages") or ()) if message.asks)
    # The messages may or may not end with the event's own request.
    last_two = [question.strip() for question in itertools.islice(questions, 2)]
    return next(iter(last_two[1:] if last_two[:1] == [text.request.strip()] else last_two), None)
