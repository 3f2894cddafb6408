"""YAML and JSON files as plain values that remember their lines, so that a mistake can be pointed at."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel import yaml

from keelwatch.errors import ConfigError

MAX_FILE_BYTES = 1_000_000
# YAML aliases let a small file expand without bound.
MAX_VALUES, MAX_CHARS = 50_000, 10_000_000

DocumentPath = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_JSON_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:e[+-]?[0-9]{1,2})?")
_CAUSES = {
    "missing": "is missing",
    "tuple_type": "must be a list",
    "too_short": "must not be empty",
    "model_type": "must be a mapping of field names to values",
    "string_type": "must be text",
    "dict_type": "must be a mapping of names to values",
}


@dataclass
class YamlFile:
    """A parsed YAML or JSON file, with the line of each value."""

    path: Path
    value: Any = None
    lines: dict[DocumentPath, int] = field(default_factory=dict)
    nodes: dict[DocumentPath, yaml.Node] = field(default_factory=dict)

    def as_json(self, place: DocumentPath) -> Any:
        """That part of a YAML file, with the numbers, booleans and nulls that JSON would have."""
        return _typed(self.nodes[place])

    def mistake(self, place: DocumentPath, cause: str) -> ConfigError:
        known = (place[:n] for n in range(len(place), -1, -1))
        line = next((self.lines[p] for p in known if p in self.lines), 1)
        name = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
        return ConfigError(f"{self.path}, line {line}: {name or 'the file'} {cause}")

    def build(
        self, model: type[_Model], value: Any, place: DocumentPath = (), also_known: Iterable[str] = ()
    ) -> _Model:
        """`also_known` are further fields that a misspelt one may have been meant for."""
        try:
            return model.model_validate(value)
        except ValidationError as invalid:
            # A misspelt field is also a missing one, and the misspelling is the cause.
            error = min(invalid.errors(), key=lambda e: e["type"] != "extra_forbidden")
        if error["type"] == "extra_forbidden":
            fields = [about.alias or name for name, about in model.model_fields.items()] + sorted(also_known)
            near = difflib.get_close_matches(str(error["loc"][-1]), fields, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the fields are {', '.join(fields)}"
            cause = f"is not a known field; {hint}"
        elif error["type"] == "too_long":
            cause = f"may have at most {error['ctx']['max_length']} entries"
        else:
            message = re.sub(r"^(Value error,|Input|String) ", "", error["msg"])
            cause = _CAUSES.get(error["type"], message)
        raise self.mistake((*place, *error["loc"]), cause)


def _typed(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_typed(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _typed(item) for key, item in node.value}
    is_bare = isinstance(node, yaml.ScalarNode) and node.style is None
    if is_bare and _JSON_SCALAR.fullmatch(node.value.lower()):
        return json.loads(node.value.lower())
    return node.value


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: is not UTF-8; save the file as UTF-8") from None
    if not text.strip():
        raise ConfigError(f"{path}: is empty")
    return text


def read_yaml(path: Path) -> YamlFile:
    """Every scalar stays text, so `version: 1.10` is not 1.1 and the keyword `off` is not False."""
    document, text = YamlFile(path), _read_text(path)

    def plain(node: yaml.Node, place: DocumentPath) -> Any:
        document.lines.setdefault(place, node.start_mark.line + 1)
        document.nodes[place] = node
        if len(document.lines) > MAX_VALUES:
            raise document.mistake((), f"holds more than {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, (*place, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            fields: dict[str, Any] = {}
            for key, item in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else "?"
                document.lines[(*place, name)] = key.start_mark.line + 1
                if name in fields:
                    raise document.mistake((*place, name), "is given twice")
                fields[name] = plain(item, (*place, name))
            return _without_nulls(fields)
        return None if str(node.tag).endswith(":null") else node.value

    try:
        root = yaml.YAML(typ="safe", pure=True).compose(text)
        document.value = root and plain(root, ())
    except yaml.error.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: is not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: holds a control character") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply, or refers to itself") from None
    if sum(len(node.value) for node in document.nodes.values()) > MAX_CHARS:
        raise document.mistake((), f"holds more than {MAX_CHARS:,} characters once its aliases are written out")
    return document


def read_json(path: Path) -> YamlFile:
    """Lines are known for the entries of its outermost lists."""
    document, text = YamlFile(path), _read_text(path)
    try:
        json.loads(text)
        document.value = _JsonReader(document, text).read(())
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}, line {error.lineno}: is not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: is nested too deeply, or holds a number that is too long") from None
    return document


class _JsonReader:
    """Decodes valid JSON piece by piece, since the json module reports no positions."""

    def __init__(self, document: YamlFile, text: str) -> None:
        self._document, self._text, self._at = document, text, 0
        self._line, self._counted = 1, 0

    def read(self, place: DocumentPath) -> Any:
        opening = self._next()
        self._line, self._counted = self._line + self._text.count("\n", self._counted, self._at), self._at
        self._document.lines[place] = self._line
        is_entry = bool(place) and isinstance(place[-1], int)
        if is_entry or opening not in ("[" if place else "[{"):
            return self._decode(place)
        self._at += 1
        items: list[Any] = []
        while self._next() not in "]}":
            key = len(items) if opening == "[" else self._decode(place)
            items.append((key, self.read((*place, key))))
        self._at += 1
        return [value for _, value in items] if opening == "[" else _without_nulls(self._unique(place, items))

    def _next(self) -> str:
        gap = _BETWEEN_VALUES.match(self._text, self._at)
        self._at = gap.end() if gap else self._at
        return self._text[self._at]

    def _decode(self, place: DocumentPath) -> Any:
        decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: self._unique(place, pairs))
        value, self._at = decoder.raw_decode(self._text, self._at)
        return value

    def _unique(self, place: DocumentPath, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise self._document.mistake((*place, key), "is given twice")
            fields[key] = value
        return fields


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
