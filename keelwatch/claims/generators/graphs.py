"""The shortest rule for an undirected graph. A family is fitted to the counts of nodes and edges alone."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise, product
from math import comb, isqrt
from typing import Any

from keelwatch.claims.generators.bits import count_bits
from keelwatch.claims.generators.evidence import beyond_luck
from keelwatch.claims.generators.generator import Generator, exactly
from keelwatch.claims.generators.isomorphism import Adjacency, isomorphic
from keelwatch.errors import BadInputError

MAX_NODES = 1_000
MAX_EDGES = 20_000

Edges = Iterable[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class _Structure:
    graph: Adjacency

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, _Structure) and isomorphic(self.graph, other.graph)
        if same is None:
            raise BadInputError("these two graphs are too alike to tell apart within the limit on work")
        return same


def collapse_graph(surface: object) -> Generator:
    graph = _read(surface)
    edges = [(a, b) for a, neighbours in enumerate(graph) for b in sorted(neighbours) if a <= b]
    bits = count_bits(len(graph)) + 2 * len(edges) * len(graph).bit_length()
    literal = Generator(
        "graph",
        "literal",
        f"No family was found for this undirected graph of {len(graph):,} nodes and {len(edges):,} edges",
        bits=bits,
        literal_bits=bits,
        law=_Structure(graph),
        apply=partial(_named, edges, len(graph)),
    )
    degrees = sorted(map(len, graph))
    for family, rule, numbers, predicted in _families(len(graph), len(edges)):
        member = _adjacency(len(graph), predicted)
        if sorted(map(len, member)) == degrees and isomorphic(member, graph):
            pairs = comb(len(graph), 2)
            verified = beyond_luck([1] * pairs)
            return replace(
                literal,
                family=family,
                rule=f"An undirected {rule}",
                verified=verified,
                held_out=pairs,
                bits=sum(map(count_bits, numbers)),
                law=family if verified else literal.law,
            )
    return literal


def _families(n: int, edges: int) -> Iterator[tuple[str, str, list[int], Edges]]:
    """Each member of a family with so many nodes and edges, shortest description first."""
    if edges == comb(n, 2):
        yield "complete", f"complete graph of {n} nodes", [n], combinations(range(n), 2)
    if edges == n - 1:
        yield "path", f"path of {n} nodes", [n], pairwise(range(n))
        yield "star", f"star of {n} nodes", [n], ((0, a) for a in range(1, n))
        for k in range(2, isqrt(n) + 1):
            yield "tree", f"full {k}-ary tree of {n} nodes", [n, k], [((a - 1) // k, a) for a in range(1, n)]
    if edges == n:
        yield "cycle", f"cycle of {n} nodes", [n], pairwise([*range(n), 0])
    if edges == 2 * (n - 1) and n > 4:
        yield "wheel", f"wheel of {n} nodes", [n], [*pairwise([*range(1, n), 1]), *((0, a) for a in range(1, n))]
    d = n.bit_length() - 1
    if n == 2**d and 2 * edges == n * d:
        yield "hypercube", f"hypercube of {d} dimensions", [d], ((a, a ^ 2**k) for a in range(n) for k in range(d))
    for a in range(2, n // 2 + 1):
        if edges == a * (n - a):
            rule = f"complete bipartite graph of {a} and {n - a} nodes"
            yield "complete bipartite", rule, [a, n - a], product(range(a), range(a, n))
        if n % a == 0 and a * a <= n and edges == 2 * n - a - n // a:
            grid = [(x, x + 1) for x in range(n) if (x + 1) % a] + [(x, x + a) for x in range(n - a)]
            yield "grid", f"grid of {a} by {n // a} nodes", [a, n // a], grid


def _read(surface: object) -> Adjacency:
    numbers: dict[Hashable, int] = {}

    def number(node: object) -> int:
        if not all(isinstance(part, str | int | float) for part in (node if isinstance(node, tuple) else [node])):
            raise BadInputError("a node's name must be a string or a number")
        # JSON makes a string of a key, and leaves the same node a number where it is a neighbour.
        return numbers.setdefault(str(node) if isinstance(node, int) else node, len(numbers))

    if isinstance(surface, Mapping) and all(map(is_list, surface.values())):
        for node in surface:
            number(node)
        surface = [(node, neighbour) for node, neighbours in surface.items() for neighbour in neighbours]
    if not isinstance(surface, Collection) or not all(is_list(edge) and len(edge) == 2 for edge in surface):
        raise BadInputError("a graph is a list of edges, each a pair of nodes, or each node's list of neighbours")
    edges = {(min(ends), max(ends)) for ends in ((number(a), number(b)) for a, b in surface)}
    if not 0 < len(numbers) <= MAX_NODES or len(edges) > MAX_EDGES:
        raise BadInputError(f"a graph must have from 1 to {MAX_NODES:,} nodes, and at most {MAX_EDGES:,} edges")
    return _adjacency(len(numbers), edges)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _adjacency(n: int, edges: Edges) -> Adjacency:
    graph: Adjacency = [set() for _ in range(n)]
    for a, b in edges:
        graph[a].add(b)
        graph[b].add(a)
    return graph


def _named(edges: Edges, n: int, names: Sequence[Any]) -> list[tuple[Any, Any]]:
    exactly(n, "names of nodes", names)
    return [(names[a], names[b]) for a, b in edges]
