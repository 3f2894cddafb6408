"""PagerDuty, through its Events API v2."""

from keelwatch.sinks.notifiers.base import Notifier
from keelwatch.sinks.notifiers.notice import Notice, cut

# An acknowledged alert ignores further triggers, and may page again when its acknowledgement times out. So
# a silence resolves the alert, and its end triggers a new one.
_ACTIONS = {"open": "trigger", "acknowledged": "acknowledge", "silenced": "resolve", "resolved": "resolve"}


class PagerDuty(Notifier):
    """The notifier for PagerDuty: it triggers, acknowledges and resolves an alert."""

    default_url = "https://events.pagerduty.com/v2/enqueue"

    def send(self, notice: Notice, before: Notice | None) -> None:
        if before and before.severity != notice.severity:
            self._event("resolve", before)
        self._event(_ACTIONS[notice.state], notice)

    def _event(self, action: str, notice: Notice) -> None:
        # With the severity in the key, a warning that turns critical is a new alert, and pages.
        key = f"keelwatch/{notice.tenant}/{notice.incident}/{notice.severity}"
        event: dict[str, object] = {"routing_key": self._secret, "event_action": action, "dedup_key": key}
        if action == "trigger":
            event["payload"] = {
                "summary": cut(notice.title, 1_024),
                "source": cut(notice.subject, 255),
                "severity": notice.severity,
                "timestamp": notice.opened.isoformat(),
                "group": notice.tenant,
                "class": notice.kind,
                "custom_details": {**notice.labels, **notice.details()},
            }
            event["client"] = "Keelwatch"
            event["links"] = [{"href": notice.url, "text": notice.link_text}] if notice.url else []
        self._post(self._url, json=event)
