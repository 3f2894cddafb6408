"""Notifiers: each tells one kind of receiver how an incident stands."""

from keelwatch.receivers import Receiver
from keelwatch.sinks.notifiers.alertmanager import Alertmanager
from keelwatch.sinks.notifiers.base import Notifier
from keelwatch.sinks.notifiers.pagerduty import PagerDuty
from keelwatch.sinks.notifiers.slack import Slack
from keelwatch.sinks.notifiers.webhook import Webhook

_KINDS = {"webhook": Webhook, "slack": Slack, "pagerduty": PagerDuty, "alertmanager": Alertmanager}


def notifier_for(receiver: Receiver) -> Notifier:
    return _KINDS[receiver.kind](receiver)
