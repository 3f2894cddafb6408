"""Proposes formulas by genetic programming. It works in floating point, so a proposal proves nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gplearn.fitness import make_fitness
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor
from numpy.typing import NDArray

from keelwatch.claims.claim import Rational
from keelwatch.claims.conjecture.formulas import Formula, N, formula

Floats = NDArray[np.float64]

_POPULATION = 300
_GENERATIONS = 8
# A small population soon agrees on one formula, so the search starts afresh rather than run long.
_STARTS = 40
_PROPOSALS = 40
_MAX_NODES = 21
_HUGE = 1e100
_LEAVES = [N, formula("+", N, 1), Formula(1), Formula(2), Formula(3)]
_HEADS = {"add": "+", "sub": "-", "mul": "*"}
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(70)])


def proposals(terms: Sequence[Rational], seed: int) -> Iterator[Formula]:
    """Each generation's best. A formula need only be right up to a factor and a straight line."""
    places = [n for n, term in enumerate(terms) if -_HUGE < term < _HUGE]
    if len(places) < 4:
        return
    leaves = np.array([[float(leaf.at(n)) for leaf in _LEAVES] for n in places])
    wanted = np.array([float(terms[n]) for n in places])
    own = [(_divide, "/", 2), (_power, "^", 2), (_factorial, "!", 1)]
    search = SymbolicRegressor(
        population_size=_POPULATION,
        function_set=[*_HEADS, *(make_function(function=f, name=name, arity=n, wrap=False) for f, name, n in own)],
        metric=make_fitness(function=_misfit(leaves[:, 0], wanted), greater_is_better=False, wrap=False),
        const_range=None,
        init_depth=(1, 3),
        tournament_size=5,
        parsimony_coefficient=0.05,
        stopping_criteria=-math.inf,
        p_crossover=0.6,
        p_subtree_mutation=0.15,
        p_hoist_mutation=0.05,
        p_point_mutation=0.2,
        p_point_replace=0.2,
        low_memory=True,
    )
    seeds = np.random.RandomState(seed)
    for _ in range(_STARTS):
        for generation in range(_GENERATIONS):
            search.set_params(generations=generation + 1, warm_start=generation > 0, random_state=seeds.randint(2**31))
            with np.errstate(all="ignore"):
                search.fit(leaves, wanted)
            best = sorted(search._programs[-1], key=lambda program: program.fitness_)
            distinct = dict.fromkeys(_tree(iter(each.program)) for each in best if each.length_ <= _MAX_NODES)
            yield from list(distinct)[:_PROPOSALS]


def _tree(nodes: Iterator[Any]) -> Formula:
    node = next(nodes)
    if isinstance(node, int):
        return _LEAVES[node]
    return Formula(_HEADS.get(node.name, node.name), tuple(_tree(nodes) for _ in range(node.arity)))


def _misfit(places: Floats, wanted: Floats) -> Callable[[Floats, Floats, Floats], float]:
    """The logarithm of the relative error, so that the largest term does not drown the others."""
    scale = 1 / np.maximum(np.abs(wanted), 1)
    line, _ = np.linalg.qr(np.column_stack([scale, scale * places]))

    def off_line(values: Floats) -> Floats:
        scaled = values * scale
        rest: Floats = scaled - line @ (line.T @ scaled)
        return rest

    target = off_line(wanted)

    def misfit(_wanted: Floats, given: Floats, _weights: Floats) -> float:
        # gplearn tries the function on two values of its own.
        if len(given) != len(target):
            return 0.0
        rest = off_line(given)
        error = np.linalg.norm(target - rest * (rest @ target) / (rest @ rest))
        return math.log10(error + 1e-12) if math.isfinite(error) else 10.0

    return misfit


# gplearn wants a finite value everywhere. One this large makes the formula unfit.


def _divide(a: Floats, b: Floats) -> Floats:
    return np.where(b == 0, _HUGE, a / np.where(b == 0, 1, b))


def _power(a: Floats, b: Floats) -> Floats:
    return np.where((b == np.round(b)) & ((a != 0) | (b > 0)), np.clip(np.power(a, b), -_HUGE, _HUGE), _HUGE)


def _factorial(a: Floats) -> Floats:
    whole = (a == np.round(a)) & (a >= 0) & (a < len(_FACTORIALS))
    return np.where(whole, _FACTORIALS[np.where(whole, a, 0).astype(int)], _HUGE)
