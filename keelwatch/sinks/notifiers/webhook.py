"""Any HTTP endpoint, signed as Standard Webhooks says."""

import base64
import hmac
import json
import time

from keelwatch.receivers import Receiver
from keelwatch.sinks.notifiers.base import Notifier
from keelwatch.sinks.notifiers.notice import Notice

_LEAST_KEY_BYTES = 24


class Webhook(Notifier):
    """The notifier for a webhook: one signed POST for each notice."""

    def __init__(self, receiver: Receiver) -> None:
        super().__init__(receiver)
        spelt = self._secret.removeprefix("whsec_").rstrip("=")
        try:
            self._key = base64.b64decode(spelt + "=" * (-len(spelt) % 4), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < _LEAST_KEY_BYTES:
            raise self._wrong(
                f"secret must be whsec_ and {_LEAST_KEY_BYTES} bytes or more in base64. "
                "To make one: echo whsec_$(openssl rand -base64 32)"
            )

    def send(self, notice: Notice, before: Notice | None) -> None:
        data = notice.model_dump(mode="json", exclude={"id", "change"})
        body = json.dumps({"type": f"incident.{notice.change}", "timestamp": data.pop("time"), "data": data})
        sent = str(int(time.time()))
        signature = hmac.digest(self._key, f"{notice.id}.{sent}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        self._post(self._url, content=body, headers=headers)
