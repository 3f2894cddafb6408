"""A Slack channel, through an incoming webhook."""

import html

from keelwatch.sinks.notifiers.base import Notifier
from keelwatch.sinks.notifiers.notice import Notice, cut

_SECTION_CHARS = 3_000


class Slack(Notifier):
    """The notifier for Slack: one message for each notice."""

    pause = 1.0

    def send(self, notice: Notice, before: Notice | None) -> None:
        headline = f"{notice.change.capitalize()}: {notice.kind.replace('_', ' ')} ({notice.severity})"
        details = {"tenant": notice.tenant, **notice.details()}
        if notice.cause and notice.cause in cut(notice.title, _SECTION_CHARS):
            del details["cause"]
        lines = "\n".join(f"{name.replace('_', ' ').capitalize()}: {value}" for name, value in details.items())
        # Apps choose the names of agents and models. As plain text, <!channel> in one calls nobody.
        blocks: list[object] = [
            {"type": kind, "text": {"type": "plain_text", "text": cut(text, _SECTION_CHARS), "emoji": False}}
            for kind, text in (("header", headline), ("section", notice.title), ("section", lines))
        ]
        if notice.url:
            link = f"<{html.escape(notice.url, quote=False)}|{notice.link_text}>"
            blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
        preview = html.escape(cut(f"{headline}. {notice.title}", 500), quote=False)
        self._post(self._url, json={"text": preview, "mrkdwn": False, "unfurl_links": False, "blocks": blocks})
