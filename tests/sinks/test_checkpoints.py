import logging

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.sinks.checkpoints import post_checkpoint
from tests.support.inbox import PRIVATE_PATH, Inbox

NOTE = "origin\n1\nroot\n\n— keelwatch signature\n"


def test_the_webhook_is_sent_the_note_and_its_url_is_in_no_log_or_error(caplog):
    caplog.set_level(logging.DEBUG)
    with Inbox() as inbox:
        post_checkpoint(inbox.url, NOTE)
        inbox.status = lambda request: 500
        with pytest.raises(UnavailableError, match="status 500") as failure:
            post_checkpoint(inbox.url, NOTE)
    assert [request.body.decode() for request in inbox.taken] == [NOTE]
    assert PRIVATE_PATH not in f"{failure.value} {caplog.text}"
