"""Tells which template each prompt was made from."""

from collections.abc import Collection
from hashlib import blake2b
from typing import NamedTuple

from pydantic import Field

from keelwatch.records.base import Model
from keelwatch.releases.templates.prompt import Prompt

MAX_TEMPLATES = 96
_ENOUGH = 8


class NewTemplate(NamedTuple):
    """A template that has just been confirmed."""

    edit_of: int | None
    """The template that it is an edit of. None if it is unrelated to all: another step, or a replaced prompt."""
    event_ids: tuple[str, ...]
    """The earlier events that turn out to be its own, oldest first."""
    split: bool
    """True if nothing changed: it was there all along, and has only now been told apart."""


class TemplateMatch(NamedTuple):
    """The template of one event's prompt."""

    template: int | None
    """None if it fits no known template, and there is not yet evidence of a new one, or no room for it."""
    settled: bool
    """False if the event may be among the first of an edit that is not yet confirmed."""
    new: NewTemplate | None
    """Set once, on the event that confirms a template."""


class Templates(Model):
    """The templates of one agent's prompts, as keyed hashes."""

    fixed: dict[int, list[str]] = Field(default_factory=dict)
    seen: dict[int, int] = Field(default_factory=dict)
    waiting: list[tuple[str, list[str]]] = Field(default_factory=list)
    count: int = 0

    def take(self, prompt: Prompt, *, event_id: str, conversation: str, version: str | None) -> TemplateMatch:
        shapes = set(prompt.shapes)
        if not self.count:
            return TemplateMatch(self._add(list(prompt.shapes), 1), True, None)
        near = max(self.fixed, key=lambda n: (len(shapes & set(self.fixed[n])), -len(self.fixed[n])), default=None)
        if near is not None and not shapes & set(self.fixed[near]) and (shapes or self.fixed[near]):
            near = None
        if near is not None and self.seen[near] < _ENOUGH:
            self.seen[near] += 1
            self.fixed[near] = [each for each in self.fixed[near] if each in shapes]
            return TemplateMatch(near, True, None)
        for number, fixed in self.fixed.items():
            if set(fixed) == shapes:
                return TemplateMatch(number, True, None)
        self.waiting = [*self.waiting[-15:], (event_id, list(prompt.shapes))]
        known = set() if near is None else set(self.fixed[near])
        last = self.waiting[-_ENOUGH:]
        common = [each for each in prompt.shapes if all(each in other for _, other in last)]
        if (
            len(last) == _ENOUGH
            and set(common) != known
            and not any(known - shapes <= set(other) and known - shapes for _, other in last)
            and not any(set(common) == set(each) for each in self.fixed.values())
            and len(self.fixed) < MAX_TEMPLATES
        ):
            self.waiting = []
            return TemplateMatch(
                self._add(common, _ENOUGH), True, NewTemplate(near, tuple(name for name, _ in last[:-1]), False)
            )
        fits = [number for number, fixed in self.fixed.items() if shapes >= set(fixed)]
        return TemplateMatch(max(fits, key=lambda n: len(self.fixed[n]), default=near), True, None)

    def text(self, template: int, prompt: Prompt) -> str | None:
        if not self.revision(template):
            return None
        fixed = set(self.fixed[template])
        return "".join(
            text if shape in fixed else "{…}\n" for text, shape in zip(prompt.sentences, prompt.shapes, strict=True)
        )

    def revision(self, template: int) -> int:
        return int(self.seen[template] >= _ENOUGH)

    def digest(self, template: int) -> str:
        return blake2b(" ".join(self.fixed[template]).encode(), digest_size=16).hexdigest()

    def difference(self, old: int, new: int) -> tuple[int, int]:
        before, after = set(self.fixed[old]), set(self.fixed[new])
        return len(after - before), len(before - after)

    def drop(self, template: int) -> None:
        self.fixed.pop(template, None)
        self.seen.pop(template, None)

    def forget(self, event_ids: Collection[str]) -> None:
        self.waiting = [each for each in self.waiting if each[0] not in event_ids]

    def _add(self, fixed: list[str], seen: int) -> int:
        self.fixed[self.count], self.seen[self.count] = fixed, seen
        self.count += 1
        return self.count - 1
