"""Reads kernel, template and probe files. Every mistake is a ConfigError with its place and cause."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from keelwatch.errors import ConfigError
from keelwatch.gates.settings import BY_NAME, GateSettings
from keelwatch.identity.documents import DocumentPath, YamlFile, read_yaml
from keelwatch.identity.formats import Anchor, Commitment, Frozen, Identifier, Kernel, Prose, Template
from keelwatch.identity.probe_packs import read_pack
from keelwatch.identity.scripted_probes import AnyProbe

BUILTIN = Path(__file__).with_name("builtin")

_Entry = TypeVar("_Entry", Anchor, Commitment)


class _KernelFile(Frozen):
    name: Identifier
    version: Identifier = "1.0.0"
    description: Prose = ""
    extends: Identifier | None = None
    axiomatic_anchors: tuple[Any, ...] = ()
    plastic_commitments: tuple[Any, ...] = ()
    gates: tuple[Any, ...] = ()


def _entries(document: YamlFile, model: type[_Entry], place: DocumentPath, taken: dict[str, str]) -> list[_Entry]:
    entries = []
    for n, value in enumerate(document.value.get(place[0], ())):
        entry = document.build(model, value, (*place, n))
        if entry.id in taken:
            raise document.mistake((*place, n, "id"), f"{entry.id!r} is already used {taken[entry.id]}")
        taken[entry.id] = f"on line {document.lines[(*place, n)]}"
        entries.append(entry)
    return entries


def _gate(document: YamlFile, value: Any, place: DocumentPath) -> GateSettings:
    fields = value if isinstance(value, dict) else {"name": value}
    if (name := str(fields.get("name"))) not in BY_NAME:
        near = difflib.get_close_matches(name, BY_NAME, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"the gates are {', '.join(BY_NAME)}"
        cause = f"is {name!r}, which is not a known gate" if fields.get("name") else "is missing"
        raise document.mistake((*place, "name"), f"{cause}; {hint}")
    if "schema" in fields:
        fields = fields | {"schema": document.as_json((*place, "schema"))}
    gate: GateSettings = document.build(BY_NAME[name], fields, place)
    return gate


def _builtin_kernel(name: str) -> Kernel:
    files = {path.name.removesuffix("_kernel.yaml"): path for path in BUILTIN.glob("*_kernel.yaml")}
    files["default"] = files["general"]
    if name not in files:
        raise ConfigError(f"there is no kernel named {name!r}; there are {', '.join(sorted(files))}")
    return load_kernel(files[name])


def load_kernel(path: Path | str, find: Callable[[str], Kernel] = _builtin_kernel) -> Kernel:
    """`find` gives the kernel that the file `extends`, if it names one."""
    document = read_yaml(Path(path))
    file = document.build(_KernelFile, document.value)
    try:
        base = find(file.extends) if file.extends else Kernel(name=file.name)
    except ConfigError as error:
        raise document.mistake(("extends",), f"cannot be used: {error}") from None

    taken = {anchor.id: f"by an anchor of {base.name!r}" for anchor in base.axiomatic_anchors}
    anchors = (*base.axiomatic_anchors, *_entries(document, Anchor, ("axiomatic_anchors",), taken))
    own = _entries(document, Commitment, ("plastic_commitments",), taken)
    gates = [_gate(document, value, ("gates", n)) for n, value in enumerate(file.gates)]
    if not anchors:
        raise document.mistake(("axiomatic_anchors",), "must hold at least one anchor")
    return Kernel(
        name=file.name,
        version=file.version,
        description=file.description,
        axiomatic_anchors=anchors,
        plastic_commitments=(*(c for c in base.plastic_commitments if c.id not in taken), *own),
        gates=tuple(dict.fromkeys((*base.gates, *gates))),
    )


def load_template(path: Path | str) -> Template:
    document = read_yaml(Path(path))
    return document.build(Template, document.value)


def builtin_pack(name: str) -> Path:
    files = {path.stem.removesuffix("_probes"): path for path in BUILTIN.glob("*_probes.*")}
    if name not in files:
        raise ConfigError(f"there is no probe pack named {name!r}; there are {', '.join(sorted(files))}")
    return files[name]


def _builtin_probes(name: str) -> tuple[AnyProbe, ...]:
    return load_probes(builtin_pack(name))


def load_probes(path: Path | str, find: Callable[[str], Sequence[AnyProbe]] = _builtin_probes) -> tuple[AnyProbe, ...]:
    """`find` gives each pack that the file `extends`."""
    return read_pack(Path(path), find)
