"""Posts checkpoints to the webhook, and opens an incident while it takes none."""

import time
from collections.abc import Callable

from keelwatch.errors import UnavailableError
from keelwatch.sinks.checkpoints import post_checkpoint
from keelwatch.stream_agents.ports.state import Collection, Stored
from keelwatch.stream_agents.state.alarm import WebhookAlarm
from keelwatch.stream_agents.store import Store

_NAME = "checkpoint_webhook"


class WebhookFailure(Stored):
    """Since when no server has got its checkpoints through. It outlasts a restart."""

    since: float


class CheckpointSender:
    """Sends each chain's latest checkpoint, which covers all before it, until it is taken. Each call is one round.

    With no webhook, a round only ends the incident that an earlier one may have left.
    """

    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._checkpoints, self._clock = store.settings, store.checkpoints, clock
        self._alarm = WebhookAlarm(store.log, store.state)
        self._failures = Collection(store.state, "store", WebhookFailure)
        self._sent: dict[str, str] = {}

    def __call__(self) -> None:
        if webhook := self._settings.checkpoint_webhook:
            for chain, note in self._checkpoints.notes().items():
                if self._sent.get(chain) != note:
                    self._post(webhook.get_secret_value(), note)
                    self._sent[chain] = note
        self._failures.update(_NAME, lambda _: None)
        self._alarm.clear()

    def _post(self, url: str, note: str) -> None:
        try:
            post_checkpoint(url, note)
        except UnavailableError as error:
            failure = self._failures.update(_NAME, lambda found: found or WebhookFailure(since=self._clock()))
            if failure and self._clock() - failure.since >= self._settings.stalled_after:
                self._alarm.sound(str(error))
            raise
