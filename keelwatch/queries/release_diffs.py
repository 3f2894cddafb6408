"""What changed from one release to the next: its model, its sampling, its prompt and its tools."""

import json
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from keelwatch.queries.line_diffs import DiffLine, diff_lines, sentences
from keelwatch.records.base import Model
from keelwatch.records.parts import Json
from keelwatch.records.releases import Release

_PROMPT_CHARS, _TOOL_CHARS, _MOST_TOOLS = 40_000, 6_000, 20


class ReleaseContents(Model):
    """The text of a release, as far as it is still stored."""

    template: str | None = None
    """Its system prompt, with "{…}" for what varies. Empty if it has none; None if that is not known, or erased."""
    tool_definitions: dict[str, Json] = Field(default_factory=dict)
    """The latest of each tool, by its name."""
    erased: bool = False
    """Whether any text of it was erased. A later event may have given the same again."""


class ToolDiff(Model):
    """A tool that is new in a release, or whose definition changed."""

    name: str
    change: Literal["new", "changed"]
    lines: list[DiffLine]
    """Empty if the definitions cannot be compared. The release's diff then says why."""


class ReleaseDiff(Model):
    """A release against its predecessor. It quotes prompts and tools, so whoever shows it must escape it."""

    release: str
    number: int
    predecessor: str
    predecessor_number: int
    model_before: str | None
    model_after: str | None
    sampling_before: tuple[str, ...]
    sampling_after: tuple[str, ...]
    prompt: list[DiffLine] = Field(default_factory=list)
    """By sentence. Empty if it did not change, or is not available."""
    tools: list[ToolDiff] = Field(default_factory=list)
    unavailable: list[str] = Field(default_factory=list)
    """What cannot be shown, and why, in sentences."""
    cut: bool = False
    """Whether changes were left out for their size. The lines, or `unavailable`, say where."""

    def unified(self) -> str:
        """All of it as plain text, in the manner of `diff -u`."""
        heading = [f"--- release {self.predecessor_number}", f"+++ release {self.number}"]
        changes = [line for title, lines in self._sections() for line in (title, *(each.unified() for each in lines))]
        return "\n".join([*heading, *([*changes, *self.unavailable] or ["The model, prompt and tools are the same."])])

    def _sections(self) -> Iterator[tuple[str, list[DiffLine]]]:
        if self.model_before != self.model_after:
            yield "Model", _replaced([self.model_before or "not reported"], [self.model_after or "not reported"])
        if set(self.sampling_before) != set(self.sampling_after):
            yield "Sampling", _replaced(sorted(self.sampling_before), sorted(self.sampling_after))
        if self.prompt:
            yield "System prompt", self.prompt
        yield from ((f"Tool {_quoted(tool.name)} ({tool.change})", tool.lines) for tool in self.tools)


def diff_of(before: Release, old: ReleaseContents, after: Release, new: ReleaseContents) -> ReleaseDiff:
    """The digests say what changed, since they outlive an erasure. The texts say how."""
    diff = ReleaseDiff(
        release=after.release,
        number=after.number,
        predecessor=before.release,
        predecessor_number=before.number,
        model_before=before.model,
        model_after=after.model,
        sampling_before=before.sampling,
        sampling_after=after.sampling,
    )
    _add_prompt(diff, before, old, after, new)
    _add_tools(diff, before, old, after, new)
    return diff


def _add_prompt(diff: ReleaseDiff, before: Release, old: ReleaseContents, after: Release, new: ReleaseContents) -> None:
    if before.template is not None and before.template == after.template:
        return
    if old.template is not None and new.template is not None:
        lines = sentences(old.template), sentences(new.template)
        diff.prompt, diff.cut = diff_lines(*lines, context=1, chars=_PROMPT_CHARS)
    elif before.template or after.template or old.template or new.template:
        sides = ((before, old), (after, new))
        diff.unavailable += [_lacking("The system prompt", *side) for side in sides if side[1].template is None]


def _add_tools(diff: ReleaseDiff, before: Release, old: ReleaseContents, after: Release, new: ReleaseContents) -> None:
    if before.tools is None and not old.tool_definitions and (after.tools or new.tool_definitions):
        diff.unavailable.append(f"The tools of release {before.number} were not reported.")
        return
    known = {*(before.tools or ()), *old.tool_definitions}
    offered = sorted({*(after.tools or ()), *new.tool_definitions})
    changed = [name for name in offered if name in known and _redefined(name, before, old, after, new)]
    names = [*changed, *(name for name in offered if name not in known)]
    for name in names[:_MOST_TOOLS]:
        tool = ToolDiff(name=name, change="changed" if name in known else "new", lines=[])
        diff.tools.append(tool)
        sides, what = [(before, old), (after, new)][name not in known :], f"The definition of {_quoted(name)}"
        if lacking := [_lacking(what, *side) for side in sides if name not in side[1].tool_definitions]:
            diff.unavailable += lacking
            continue
        lines = _lines(old.tool_definitions.get(name)), _lines(new.tool_definitions[name])
        tool.lines, cut = diff_lines(*lines, context=2, chars=_TOOL_CHARS)
        diff.cut |= cut
        if not tool.lines:
            diff.unavailable.append(f"{what} differs only in what was masked or cut before it was stored.")
    if len(names) > _MOST_TOOLS:
        diff.unavailable.append(f"Of {len(names):,} new or changed tools, the first {_MOST_TOOLS} are shown.")
        diff.cut = True


def _redefined(name: str, before: Release, old: ReleaseContents, after: Release, new: ReleaseContents) -> bool:
    was, now = (before.tools or {}).get(name), (after.tools or {}).get(name)
    if was is None or now is None:
        return old.tool_definitions.get(name) != new.tool_definitions.get(name)
    # A tool with no digests is different every time.
    return bool(was) and not (now and set(now) <= set(was))


def _lacking(what: str, release: Release, contents: ReleaseContents) -> str:
    return f"{what} in release {release.number} {'was erased' if contents.erased else 'is not known yet'}."


def _lines(definition: Json | None) -> list[str]:
    if definition is None:
        return []
    written = json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)
    # Or a field that is added last would change the line before it too.
    return [line.removesuffix(",") for line in written.splitlines()]


def _replaced(before: list[str], after: list[str]) -> list[DiffLine]:
    return diff_lines(before, after, context=1, chars=_TOOL_CHARS)[0]


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
