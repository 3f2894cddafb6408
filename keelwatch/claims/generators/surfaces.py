"""Tells what kind of surface was given, and hands it to the search for that kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, get_args

from keelwatch.claims.generators.ciphers import collapse_cipher
from keelwatch.claims.generators.code import collapse_code, is_code
from keelwatch.claims.generators.generator import Generator, SurfaceKind
from keelwatch.claims.generators.graphs import collapse_graph, is_list
from keelwatch.claims.generators.schemas import MAX_VALUES, collapse_schema
from keelwatch.claims.generators.sequences import collapse_numbers, same_law
from keelwatch.claims.generators.strings import collapse_string
from keelwatch.claims.generators.terms import is_number, read_terms, written_terms
from keelwatch.errors import BadInputError

MAX_CHARS = 100_000
# Their laws are read off the whole surface, so they hold whether or not anything was held out.
_STRUCTURES = ("graph", "schema", "code")


def collapse(surface: Any, kind: SurfaceKind | None = None) -> Generator:
    """The shortest rule for numbers, a string, a (plain, cipher) pair, a graph, JSON records or Python code.

    The kind is told from the surface, unless it is given.
    """
    if isinstance(surface, Iterable) and not isinstance(surface, str | bytes | Mapping):
        surface = list(islice(surface, MAX_VALUES + 1))
        if len(surface) > MAX_VALUES:
            raise BadInputError(f"a surface may have at most {MAX_VALUES:,} items")
    if not isinstance(surface, str | list | Mapping):
        raise BadInputError(f"a surface is a string, a list or a mapping, not {type(surface).__name__}")
    if not surface:
        raise BadInputError("the surface is empty")
    match kind or _kind(surface):
        case "numbers":
            return collapse_numbers(read_terms(surface))
        case "string":
            return collapse_string(_text(surface))
        case "cipher":
            if not isinstance(surface, list) or len(surface) != 2:
                raise BadInputError("a cipher pair is two strings: the plain text and the cipher text")
            return collapse_cipher(*map(_text, surface))
        case "graph":
            return collapse_graph(surface)
        case "schema":
            return collapse_schema(surface)
        case "code":
            return collapse_code(_text(surface))
    raise BadInputError(f"the kind must be one of {', '.join(get_args(SurfaceKind))}")


def same_generator(first: Any, second: Any) -> bool:
    """Whether two surfaces, or their generators, follow one rule. Their starting values and lengths may differ."""
    a, b = _generator(first), _generator(second)
    if a.kind != b.kind:
        return False
    if a.kind in _STRUCTURES:
        return a.law == b.law
    if a.verified and b.verified:
        return a.law == b.law or (a.kind == "numbers" and same_law(a, b))
    return a == b and _shown(a) == _shown(b)


def cast(source: Any, material: Any) -> Any:
    """Runs the rule of a surface or generator on other starting values, a text, names, records or literals."""
    generator = _generator(source)
    if not (generator.verified or generator.kind in _STRUCTURES):
        raise BadInputError("there is no rule to cast: none was verified")
    if generator.apply is None:
        raise BadInputError(f"a rule of this family ({generator.family}) cannot be cast")
    if not isinstance(material, Sequence) and not (generator.kind == "schema" and isinstance(material, Mapping)):
        raise BadInputError(f"a rule is cast onto a string or a list, not {type(material).__name__}")
    return generator.apply(material)


def transcode(text: str, source: Any, target: Any = None) -> str:
    """Reads a text in the cipher of one pair, and writes it in that of another, or plainly if there is none."""
    plain = _cipher(source)[1](text)
    return plain if target is None else _cipher(target)[0](plain)


def _cipher(pair: Any) -> tuple[Callable[[str], str], Callable[[str], str]]:
    generator = _generator(pair)
    if not (generator.verified and generator.apply and generator.undo):
        raise BadInputError("transcoding needs a cipher pair with a verified key")
    return generator.apply, generator.undo


def _generator(surface: Any) -> Generator:
    return surface if isinstance(surface, Generator) else collapse(surface)


def _shown(generator: Generator) -> list[Any]:
    return list(islice(generator.items(), generator.length)) if generator.items else []


def _kind(surface: str | list[Any] | Mapping[Any, Any]) -> SurfaceKind:
    if isinstance(surface, str):
        if len(written_terms(_text(surface)) or ()) > 1:
            return "numbers"
        return "code" if is_code(surface) else "string"
    if isinstance(surface, Mapping):
        if not all(map(is_list, surface.values())):
            return "schema"
        nodes = set(map(str, surface))
        linked = any(isinstance(n, str | int | tuple) and str(n) in nodes for ends in surface.values() for n in ends)
        return "graph" if linked else "schema"
    if len(surface) == 2 and all(isinstance(item, str) for item in surface):
        return "cipher"
    if any(map(is_number, surface)):
        return "numbers"
    if all(isinstance(item, Mapping) for item in surface):
        return "schema"
    if all(map(is_list, surface)):
        return "graph"
    raise BadInputError("a list must hold numbers, two strings (a cipher pair), edges or records")


def _text(surface: object) -> str:
    if not isinstance(surface, str) or not 0 < len(surface) <= MAX_CHARS:
        raise BadInputError(f"a text must be a string of 1 to {MAX_CHARS:,} characters")
    return surface
