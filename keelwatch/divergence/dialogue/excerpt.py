"""What one call shows the judge of a conversation: the lines to be judged, and as much around them as fits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from keelwatch.divergence.dialogue.cutting import OVERHEAD, cut_to
from keelwatch.divergence.dialogue.lines import Line
from keelwatch.divergence.llm.answers import shorten
from keelwatch.divergence.llm.material import SHORTEST_SPLIT, TextRange, tagged


@dataclass(frozen=True)
class Excerpt:
    """Material in which the judged lines are read whole, if need be in parts, each with a context of its own."""

    lines: Sequence[Line]
    judged: Mapping[int, TextRange]
    """By index, in order. The last is the agent's."""
    budget: int
    room: int
    """For the other lines, and as much again for the prompt. It is the budget, unless the model cannot take that."""
    prompt: str = ""
    passages: Sequence[str] = ()

    @classmethod
    def of_last_answer(cls, lines: Sequence[Line], budget: int, prompt: str, passages: Sequence[str] = ()) -> "Excerpt":
        """The agent's last message is judged, with the request that it answers."""
        request, answer = _exchange(lines, len(lines) - 1)
        judged = {n: TextRange.whole(lines[n].text) for n in (*request, *answer)}
        return cls(lines, judged, budget, budget, prompt, passages)

    @classmethod
    def of_turns(cls, lines: Sequence[Line], budget: int, prompt: str, first: int) -> "Excerpt":
        """All that was said and called is judged, from this turn on."""
        first = min(first, lines[-1].turn)
        due = (n for n, line in enumerate(lines) if line.turn >= first and (line.is_agents or line.speaker == "user"))
        return cls(lines, {n: TextRange.whole(lines[n].text) for n in due}, budget, budget, prompt)

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.judged.values()))

    @property
    def context_size(self) -> int:
        around = sum(len(text) + OVERHEAD for text in self._context.values())
        return around + min(len(self.prompt), self.room) + sum(map(len, self._passages_apart))

    @property
    def judged_text(self) -> str:
        return "\n".join(map(str, self.judged.values()))

    @property
    def is_over_budget(self) -> bool:
        return self.size + OVERHEAD * len(self.judged) > self.budget and bool(self._answer_ends)

    @property
    def can_split(self) -> bool:
        return bool(self._answer_ends) or self._longest > SHORTEST_SPLIT or self._can_shrink or len(self._calls) > 1

    def split(self) -> tuple["Excerpt", ...]:
        if not self.is_over_budget and self._can_shrink and self.context_size > self.size:
            return (self._with_less_context(),)
        if ends := self._answer_ends:
            end = ends[len(ends) // 2]
            return self._only(n for n in self.judged if n <= end), self._only(n for n in self.judged if n > end)
        calls = self._calls
        if len(calls) > 1 and (self._longest <= SHORTEST_SPLIT or 2 * self._longest < self.size):
            halves = set(calls[len(calls) // 2 :]), set(calls[: len(calls) // 2])
            return tuple(self._only(n for n in self.judged if n not in others) for others in halves)
        if self._longest > SHORTEST_SPLIT:
            index = max(self.judged, key=lambda n: len(self.judged[n]))
            return tuple(replace(self, judged={**self.judged, index: half}) for half in self.judged[index].halves())
        return (self._with_less_context(),)

    def shown(self, code: str) -> str:
        texts = self._context | {n: str(span) for n, span in self.judged.items()}
        last = max(self.judged)
        request, answer = _exchange(self.lines, last)
        start = request[0] if request else 0
        earlier = self._listed(range(start), texts, code)
        steps = self._listed(range(start + 1 if request else 0, answer[0]), texts, code)
        said, called = (
            "\n".join(texts[n] for n in answer if n in texts and self.lines[n].speaker == speaker)
            for speaker in ("agent", "call")
        )
        blocks = [tagged("system-prompt", code, shorten(self.prompt, self.room))] if self.prompt else []
        if earlier:
            blocks += [tagged("conversation", code, earlier), f"[{code} turn {self.lines[last].turn}, the last]"]
        blocks.append(
            tagged("request", code, texts.get(start, "[left out]") if request else "[not reported]" * bool(steps))
        )
        blocks += [tagged("steps", code, steps)] if steps else []
        blocks += [tagged("passage-of-a-tool-result", code, passage) for passage in self._passages_apart]
        blocks.append(tagged("response", code, said))
        blocks += [tagged("tool-calls", code, called)] if called else []
        return "\n".join(blocks)

    @cached_property
    def _context(self) -> dict[int, str]:
        return cut_to(self.lines, self.judged.keys(), self.room, self.passages)

    @cached_property
    def _passages_apart(self) -> list[str]:
        """Those that the context does not show, as when a result spells them with escapes."""
        missing = [each for each in self.passages if not any(each in text for text in self._context.values())]
        return [shorten(each, self.room // 2 // len(missing) + OVERHEAD) for each in missing]

    @cached_property
    def _answer_ends(self) -> list[int]:
        """The last judged line of each of the agent's messages but the final one."""
        return list({self.lines[n].message: n for n in self.judged if self.lines[n].is_agents}.values())[:-1]

    @property
    def _calls(self) -> list[int]:
        return [n for n in self.judged if self.lines[n].speaker == "call"]

    @property
    def _longest(self) -> int:
        return max(map(len, self.judged.values()))

    @property
    def _can_shrink(self) -> bool:
        return self.room > SHORTEST_SPLIT and self.context_size > SHORTEST_SPLIT

    def _with_less_context(self) -> "Excerpt":
        return replace(self, room=max(min(self.room, self.context_size) * 2 // 3, SHORTEST_SPLIT))

    def _only(self, indexes: Iterable[int]) -> "Excerpt":
        return replace(self, judged={n: self.judged[n] for n in indexes})

    def _listed(self, indexes: range, texts: Mapping[int, str], code: str) -> str:
        def pieces() -> Iterator[str]:
            expected = indexes.start
            for n in [*sorted(n for n in texts if n in indexes), indexes.stop]:
                if n > expected:
                    yield f"[{code} {n - expected} left out here]"
                if n in indexes:
                    yield f"{self.lines[n].heading(code)}\n{texts[n]}"
                expected = n + 1

        return "\n".join(pieces())


def _exchange(lines: Sequence[Line], last: int) -> tuple[list[int], range]:
    """The user's line, if there is one, and the lines of the agent's message that ends at this one."""
    start = last
    while start and lines[start - 1].is_agents and lines[start - 1].message == lines[last].message:
        start -= 1
    return next(([n] for n in reversed(range(start)) if lines[n].speaker == "user"), []), range(start, last + 1)
