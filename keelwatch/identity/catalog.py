"""Kernels, templates and probe packs by name: Keelwatch's own, and those in the operator's folders."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from keelwatch.errors import ConfigError
from keelwatch.identity.formats import Frozen, Kernel, Template
from keelwatch.identity.loaders import BUILTIN, load_kernel, load_probes, load_template
from keelwatch.identity.scripted_probes import AnyProbe

_FILE = re.compile(r"(?P<family>[^.].*)_(?:(?P<yaml>kernel|identity|template|probes)\.ya?ml|probes\.json)")
_SUFFIX = re.compile(r"_(kernel|identity|template|probes)$")

_Item = TypeVar("_Item")


class CatalogNames(Frozen):
    """The names of all that a catalog holds."""

    kernels: tuple[str, ...]
    templates: tuple[str, ...]
    probes: tuple[str, ...]


def family_of(name: str) -> str:
    """`banking_kernel` and `banking_identity` are both of the family `banking`."""
    family = _SUFFIX.sub("", name)
    return "general" if family == "default" else family


@dataclass
class _Index:
    """Items by family, which is the start of their file's name."""

    kernels: dict[str, Kernel] = field(default_factory=dict)
    templates: dict[str, Template] = field(default_factory=dict)
    probes: dict[str, tuple[AnyProbe, ...]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    def find(self, items: Mapping[str, _Item], name: str, kind: str, file: str) -> _Item:
        for family in (self.aliases.get(name, name), name, family_of(name)):
            if family in items:
                return items[family]
        raise ConfigError(
            f"there is no {kind} named {name!r}; there are {', '.join(sorted(items))}. "
            f"To add it, put {family_of(name)}_{file} in an identity folder"
        )

    def kernel(self, name: str) -> Kernel:
        return self.find(self.kernels, name, "kernel", "kernel.yaml")

    def pack(self, name: str) -> tuple[AnyProbe, ...]:
        return self.find(self.probes, name, "probe pack", "probes.yaml")

    def add(self, folder: Path) -> None:
        files = _files_in(folder)
        waiting = dict(files["kernel"])

        def add_kernel(family: str) -> None:
            self.kernels[family] = kernel = load_kernel(waiting.pop(family), base)
            name_inside(kernel.name, family, "kernel")

        def base(name: str) -> Kernel:
            if family_of(name) in waiting:
                add_kernel(family_of(name))
            return self.kernel(name)

        claimed: dict[tuple[str, str], Path] = {}

        def name_inside(name: str, family: str, kind: str) -> None:
            path = files[kind][family]
            if (other := claimed.setdefault((kind, name), path)) != path:
                raise ConfigError(f"{path}: the name {name!r} is already used by {other.name}")
            self.aliases[name] = family

        while waiting:
            add_kernel(next(iter(waiting)))
        for family, path in files["template"].items():
            self.templates[family] = template = load_template(path)
            name_inside(template.name, family, "template")
        self._add_packs(dict(files["probes"]))

    def _add_packs(self, waiting: dict[str, Path]) -> None:
        def pack(name: str) -> tuple[AnyProbe, ...]:
            if path := waiting.pop(family_of(name), None):
                self.probes[family_of(name)] = load_probes(path, pack)
            return self.pack(name)

        while waiting:
            family = next(iter(waiting))
            self.probes[family] = load_probes(waiting.pop(family), pack)


def _files_in(folder: Path) -> dict[str, dict[str, Path]]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ConfigError(f"{folder}: cannot be read as a folder: {error.strerror}") from None
    files: dict[str, dict[str, Path]] = {"kernel": {}, "template": {}, "probes": {}}
    for path in paths:
        if match := _FILE.fullmatch(path.name):
            kind = {None: "probes", "identity": "template"}.get(match["yaml"], match["yaml"])
            if (other := files[kind].setdefault(family_of(match["family"]), path)) != path:
                raise ConfigError(f"{path}: stands for the same {kind} as {other.name}; keep one of them")
    return files


@functools.cache
def _builtin() -> _Index:
    index = _Index()
    index.add(BUILTIN)
    return index


class Catalog:
    """Reads every file at once, so that a mistake shows at start-up. A later folder takes precedence."""

    def __init__(self, folders: Sequence[str | Path] = ()) -> None:
        ours = _builtin()
        self._index = _Index(dict(ours.kernels), dict(ours.templates), dict(ours.probes), dict(ours.aliases))
        for folder in folders:
            self._index.add(Path(folder))

    def kernel(self, name: str) -> Kernel:
        return self._index.kernel(name)

    def template(self, name: str) -> Template:
        return self._index.find(self._index.templates, name, "template", "identity.yaml")

    def probes(self, name: str) -> tuple[AnyProbe, ...]:
        return self._index.pack(name)

    def family(self, name: str) -> str:
        """The family of a name, whether it is a file's name or the one inside the file."""
        return self._index.aliases.get(name) or family_of(name)

    def names(self) -> CatalogNames:
        return CatalogNames(
            kernels=tuple(sorted(kernel.name for kernel in self._index.kernels.values())),
            templates=tuple(sorted(template.name for template in self._index.templates.values())),
            probes=tuple(sorted(self._index.probes)),
        )
