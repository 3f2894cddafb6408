import random
from itertools import combinations, pairwise, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import collapse, same_generator
from keelwatch.claims.generators import cast
from keelwatch.claims.generators.isomorphism import isomorphic
from keelwatch.errors import BadInputError


def ring(*nodes):
    return list(pairwise([*nodes, nodes[0]]))


def disguised(edges):
    rng, edges = random.Random(0), list(edges)
    nodes = sorted({node for edge in edges for node in edge})
    names = dict(zip(nodes, rng.sample(range(10_000), len(nodes)), strict=True))
    return [(f"n{names[a]}", f"n{names[b]}") for a, b in rng.sample(edges, len(edges))]


def lattice(*sizes):
    points = list(product(*map(range, sizes)))
    return [(a, b) for a, b in combinations(points, 2) if sum(abs(x - y) for x, y in zip(a, b, strict=True)) == 1]


@pytest.mark.parametrize(
    ("family", "edges"),
    [
        ("path", pairwise(range(300))),
        ("cycle", ring(*range(1000))),
        ("star", [(0, n) for n in range(1, 9)]),
        ("complete", combinations(range(30), 2)),
        ("complete bipartite", product(range(3), range(3, 10))),
        ("wheel", ring(*range(1, 40)) + [(0, n) for n in range(1, 40)]),
        ("tree", [((n - 1) // 3, n) for n in range(1, 121)]),
        ("grid", lattice(7, 12)),
        ("hypercube", lattice(*[2] * 6)),
    ],
)
def test_a_graphs_family_is_found_under_any_names(family, edges):
    rule = collapse(disguised(edges))
    assert (rule.kind, rule.family, rule.verified) == ("graph", family, True)


def test_graphs_with_the_same_degrees_are_told_apart():
    triangles = ring(0, 1, 2) + ring(3, 4, 5)
    assert not collapse(triangles).verified
    assert not same_generator(triangles, ring(*range(6)))
    assert same_generator(triangles, disguised(triangles))
    assert same_generator(ring(*range(6)), ring(*"abcdefgh"))


def test_neighbours_may_be_listed_as_json_has_them():
    assert collapse({str(n): [(n + 1) % 7] for n in range(7)}).family == "cycle"


def test_a_graph_is_cast_onto_other_names():
    assert cast([(0, 1), (1, 2)], ["x", "y", "z"]) == [("x", "y"), ("y", "z")]


five_edges = st.sets(st.sampled_from(list(combinations(range(5), 2))), min_size=5, max_size=5)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(five_edges, five_edges)
def test_isomorphism_agrees_with_trying_every_renaming(first, second):
    def adjacency(edges):
        return [{b for b in range(5) if (a, b) in edges or (b, a) in edges} for a in range(5)]

    expected = any({tuple(sorted((p[a], p[b]))) for a, b in first} == second for p in permutations(range(5)))
    assert isomorphic(adjacency(first), adjacency(second)) is expected


def test_a_comparison_that_would_take_too_long_is_refused_not_guessed():
    triangles = [edge for n in range(0, 60, 3) for edge in ring(n, n + 1, n + 2)]
    with pytest.raises(BadInputError, match="too alike"):
        same_generator(triangles + ring(*"abc") + ring(*"def"), triangles + ring(*"abcdef"))


ORDERS = [{"id": n, "tags": ["a"] * n, "buyer": {"name": "x"}} | ({"note": None} if n % 2 else {}) for n in range(6)]


def test_a_schema_is_verified_by_the_records_that_it_was_not_fitted_to():
    rule = collapse(ORDERS)
    assert (rule.kind, rule.verified, rule.held_out) == ("schema", True, 3)
    assert rule.rule == "Records of {buyer: {name: string}, id: number, note?: null, tags: [string]}"


@pytest.mark.parametrize("last", [{**ORDERS[0], "id": "7"}, {**ORDERS[0], "buyer": {}}, {**ORDERS[0], "more": 1}])
def test_a_late_record_of_another_shape_leaves_it_unverified(last):
    assert not collapse([*ORDERS, last]).verified


def test_records_share_a_schema_whatever_their_values_and_order():
    assert same_generator({"a": 1, "b": "x"}, {"b": "y", "a": 2.5})
    assert not same_generator({"a": 1}, {"a": True})
    assert not same_generator({"a": 1}, {"b": 1})


def test_records_are_cast_to_a_schema_or_refused_with_the_place():
    assert cast(ORDERS, [{**ORDERS[2], "extra": 1}]) == [ORDERS[2]]
    with pytest.raises(BadInputError, match=r"record 2\['tags'\]\[0\] is of type number"):
        cast(ORDERS, [ORDERS[0], {**ORDERS[0], "tags": [1]}])


def test_what_is_too_large_or_endless_is_refused():
    endless = {}
    endless["self"] = endless
    for surface, cause in [(endless, "nested 64 deep"), (ring(*range(1001)), "1,000 nodes"), ([[1, 2, 3]], "pair")]:
        with pytest.raises(BadInputError, match=cause):
            collapse(surface)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(json_values, st.sampled_from([None, "numbers", "string", "cipher", "graph", "schema", "code"]))
def test_any_json_is_collapsed_or_refused(surface, kind):
    try:
        rule = collapse(surface, kind)
    except BadInputError:
        return
    assert rule.explanation.isprintable() and same_generator(rule, collapse(surface, kind))
