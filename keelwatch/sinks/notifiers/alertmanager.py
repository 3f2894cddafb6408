"""Prometheus's Alertmanager, through its API v2."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import httpx2

from keelwatch.receivers import Receiver
from keelwatch.records.base import PRODUCTION
from keelwatch.sinks.notifiers.base import Notifier, UndeliveredError, request
from keelwatch.sinks.notifiers.notice import Notice

_LASTS = timedelta(minutes=15)
"""An alert that is not repeated for this long resolves. It outlasts a restart of Keelwatch."""

_AUTHOR = "keelwatch"
_ALERTS_A_REQUEST = 500


class Alertmanager(Notifier):
    """The notifier for Alertmanager: an incident is an alert, and is silenced by a silence."""

    repeat_every = 60.0

    def __init__(self, receiver: Receiver) -> None:
        super().__init__(receiver)
        if self._secret:
            self._http.headers["authorization"] = f"Bearer {self._secret}"

    def send(self, notice: Notice, before: Notice | None) -> None:
        if notice.state == "silenced":
            self._replace_silences(notice)
        # Labels are an alert's identity, so one with another severity is another alert.
        replaced = [_alert(before, ended=True)] if before and before.severity != notice.severity else []
        self._post(self._at("alerts"), json=[*replaced, _alert(notice, ended=notice.state == "resolved")])
        # A silence that stayed would hold back the news that the incident is resolved, too.
        if before and before.state == "silenced" and notice.state != "silenced":
            self._replace_silences(notice)

    def repeat(self, notices: Sequence[Notice]) -> None:
        for start in range(0, len(notices), _ALERTS_A_REQUEST):
            some = notices[start : start + _ALERTS_A_REQUEST]
            self._post(self._at("alerts"), json=[_alert(notice, ended=False) for notice in some])

    def _replace_silences(self, notice: Notice) -> None:
        """The new one comes first, so that there is no moment between the two in which to page."""
        ours = {"filter": f'incident="{notice.incident}"'}
        with request(self._http, "GET", self._at("silences"), params=ours) as answer:
            answer.read()
        try:
            old = [s["id"] for s in answer.json() if s["createdBy"] == _AUTHOR and s["status"]["state"] != "expired"]
        except (ValueError, KeyError, TypeError):
            raise UndeliveredError("it does not answer like Alertmanager") from None
        if notice.silenced_until:
            about = {"tenant": notice.tenant, "incident": notice.incident}
            silence = {
                "matchers": [{"name": name, "value": value, "isRegex": False} for name, value in about.items()],
                "startsAt": notice.opened.isoformat(),
                "endsAt": notice.silenced_until.isoformat(),
                "createdBy": _AUTHOR,
                "comment": "Silenced in Keelwatch",
            }
            self._post(self._at("silences"), json=silence)
        for silence_id in old:
            with request(self._http, "DELETE", self._at(f"silence/{quote(str(silence_id), safe='')}")):
                pass

    def _at(self, path: str) -> httpx2.URL:
        root = self._url.path.rstrip("/").removesuffix("/api/v2/alerts")
        return self._url.copy_with(path=f"{root}/api/v2/{path}")


def _alert(notice: Notice, *, ended: bool) -> dict[str, object]:
    # One name that is not valid would have the whole request refused.
    labels = {re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_]", "_", name): value for name, value in notice.labels.items()}
    labels |= {
        "alertname": "Keelwatch" + notice.kind.title().replace("_", ""),
        "severity": notice.severity,
        "tenant": notice.tenant,
        "agent_id": notice.agent_id,
        "incident": notice.incident,
    }
    # Only to route by. Production has no such label, so that the agent's own of that name stands.
    if notice.environment != PRODUCTION:
        labels["environment"] = notice.environment
    end = max(datetime.now(UTC), notice.opened) + (timedelta() if ended else _LASTS)
    return {
        "labels": {name: value for name, value in labels.items() if value},
        "annotations": {"summary": notice.title, **notice.details()},
        "startsAt": notice.opened.isoformat(),
        "endsAt": end.isoformat(),
        **({"generatorURL": notice.url} if notice.url else {}),
    }
