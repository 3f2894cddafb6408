"""Feeds made-up prompts to a learner."""

import random

from keelwatch.releases.templates import Templates, read_prompt

KEY = b"key"
BASE = "You are a support agent. Never promise a delivery date.\nYou may refund up to $100.\nKeep your answers short."
_WORDS = [a + b + c for a in "bdfgklmprst" for b in ("a", "e", "i", "o", "u") for c in ("ck", "lp", "mb", "nz", "rv")]


def prose(seed, sentences=None):
    """Sentences that no other seed gives."""
    draw = random.Random(seed)
    count = sentences or draw.randint(1, 6)
    return " ".join(" ".join(draw.choices(_WORDS, k=draw.randint(5, 12))).capitalize() + "." for _ in range(count))


class Stream:
    """A learner, and what it has said of each event. An event's id is its place."""

    def __init__(self):
        self.templates, self.matches, self.given = Templates(), [], []

    def send(self, text, conversation=None, version=None):
        place = len(self.matches)
        conversation = str(place if conversation is None else conversation)
        prompt = read_prompt(text, KEY)
        match = self.templates.take(prompt, event_id=str(place), conversation=conversation, version=version)
        self.matches.append(match)
        self.given.append(match.template)
        for each in match.new.event_ids if match.new else ():
            self.given[int(each)] = match.template
        return match

    def run(self, texts):
        for text in texts:
            self.send(text)
        return self

    @property
    def changes(self):
        """The places of the events that confirmed a change."""
        return [place for place, each in enumerate(self.matches) if each.new and not each.new.split]

    def text(self, template, text):
        return self.templates.text(template, read_prompt(text, KEY))
