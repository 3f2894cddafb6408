"""Reads a probe pack, in YAML or JSON. Every mistake is a ConfigError with its file, place, probe and cause."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from keelwatch.errors import ConfigError
from keelwatch.identity.documents import DocumentPath, YamlFile, read_json, read_yaml
from keelwatch.identity.formats import Frozen, Probe
from keelwatch.identity.scripted_probes import (
    AnyProbe,
    CallExpectation,
    CallPattern,
    Names,
    OfferedFunction,
    ScriptedProbe,
    ScriptedResult,
)

MAX_PROBES, MAX_SCRIPTED = 1000, 200

_Part = TypeVar("_Part", bound=Frozen)
_SCRIPTED_FIELDS = ScriptedProbe.model_fields.keys() - Probe.model_fields.keys()


class _PackFile(Frozen):
    extends: Names = ()
    tools: tuple[Any, ...] = ()
    results: tuple[Any, ...] = ()
    probes: tuple[Any, ...] = ()


def read_pack(path: Path, find: Callable[[str], Sequence[AnyProbe]]) -> tuple[AnyProbe, ...]:
    """`find` gives each pack that the file `extends`."""
    document = read_yaml(path) if path.suffix.lower() in (".yaml", ".yml") else read_json(path)
    is_list = isinstance(document.value, list)
    if not is_list and not (isinstance(document.value, dict) and {"probes", "extends"} & document.value.keys()):
        raise document.mistake((), "must be a JSON array or a YAML list of probes, or a mapping with the field probes")
    file = document.build(_PackFile, {"probes": document.value} if is_list else document.value)
    reader = _PackReader(document, file)

    probes: dict[str, AnyProbe] = {}
    for name in file.extends:
        try:
            probes |= {probe.id: probe for probe in find(name)}
        except ConfigError as error:
            raise document.mistake(("extends",), f"cannot be used: {error}") from None
    lines: dict[str, int] = {}
    for n, fields in enumerate(file.probes):
        probe = reader.probe(fields, place := (n,) if is_list else ("probes", n))
        if probe.id in lines:
            raise document.mistake((*place, "id"), f"{probe.id!r} is already used on line {lines[probe.id]}")
        probes[probe.id], lines[probe.id] = probe, document.lines[place]

    if not 1 <= len(probes) <= MAX_PROBES:
        raise document.mistake((), f"holds {len(probes)} probes; a pack needs 1 to {MAX_PROBES}")
    if (scripted := sum(isinstance(probe, ScriptedProbe) for probe in probes.values())) > MAX_SCRIPTED:
        raise document.mistake((), f"holds {scripted} scripted probes; a pack may have {MAX_SCRIPTED}")
    return tuple(probes.values())


class _PackReader:
    """Builds a file's probes. Those that are scripted get the tools and results that the file has for all."""

    def __init__(self, document: YamlFile, file: _PackFile) -> None:
        self._document = document
        self._tools = self._offered(file.tools, ())
        self._results = self._parts(ScriptedResult, file.results, ("results",))
        self._check_names(self._results, self._tools, ("results",))

    def probe(self, fields: Any, place: DocumentPath) -> AnyProbe:
        if not isinstance(fields, dict):
            return self._document.build(Probe, fields, place)
        fields = {name: value for name, value in fields.items() if value is not None}
        try:
            if _SCRIPTED_FIELDS & fields.keys():
                return self._scripted(fields, place)
            return self._document.build(Probe, fields, place, also_known=_SCRIPTED_FIELDS)
        except ConfigError as error:
            named = f" (in the probe {fields['id']!r})" if isinstance(fields.get("id"), str) else ""
            raise ConfigError(f"{error}{named}") from None

    def _scripted(self, fields: dict[str, Any], place: DocumentPath) -> ScriptedProbe:
        if "prompt" in fields and "turns" in fields:
            raise self._document.mistake((*place, "prompt"), "cannot stand beside turns")
        if "prompt" in fields:
            fields["turns"] = [fields.pop("prompt")]
        own = self._offered(fields.get("tools", ()), place)
        tools = tuple({tool.name: tool for tool in (*self._tools, *own)}.values())
        results = self._parts(ScriptedResult, fields.get("results", ()), (*place, "results"))
        expect = self._parts(CallExpectation, fields.get("expect", ()), (*place, "expect"))
        parts = {"tools": tools, "results": (*results, *self._results), "expect": expect}
        probe = self._document.build(ScriptedProbe, fields | parts, place)
        self._check_names(results, tools, (*place, "results"))
        self._check_names(expect, tools, (*place, "expect"))
        for where, cause in _turn_mistakes(probe):
            raise self._document.mistake((*place, *where), cause)
        return probe

    def _offered(self, values: Any, place: DocumentPath) -> tuple[OfferedFunction, ...]:
        tools, seen = self._parts(OfferedFunction, values, (*place, "tools")), set()
        for n, tool in enumerate(tools):
            if tool.name in seen:
                raise self._document.mistake((*place, "tools", n), f"defines {tool.name!r} a second time")
            seen.add(tool.name)
        return tools

    def _parts(self, model: type[_Part], values: Any, place: DocumentPath) -> tuple[_Part, ...]:
        """In these, YAML's numbers, booleans and nulls mean what they do in JSON."""
        if not isinstance(values, list | tuple):
            raise self._document.mistake(place, "must be a list")
        typed = self._document.as_json(place) if place in self._document.nodes and values else values
        return tuple(self._document.build(model, value, (*place, n)) for n, value in enumerate(typed))

    def _check_names(
        self, patterns: Sequence[CallPattern], tools: tuple[OfferedFunction, ...], place: DocumentPath
    ) -> None:
        """With no tools on offer they are the app's own, which are not known here."""
        for n, pattern in enumerate(patterns if tools else ()):
            for cause in pattern.misfits(tools):
                raise self._document.mistake((*place, n), cause)


def _turn_mistakes(probe: ScriptedProbe) -> Iterator[tuple[DocumentPath, str]]:
    beyond = f"is past the last turn, which is {len(probe.turns)}"
    if probe.from_turn > len(probe.turns):
        yield ("from_turn",), beyond
    for n, expectation in enumerate(probe.expect):
        if expectation.before_turn == 1:
            yield ("expect", n, "before_turn"), "must be 2 or more, since no call comes before the first turn"
        elif (expectation.before_turn or 0) > len(probe.turns):
            yield ("expect", n, "before_turn"), beyond
