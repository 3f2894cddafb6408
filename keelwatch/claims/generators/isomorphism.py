"""Whether two graphs are the same but for their nodes' names. The answer is exact, or there is none."""

import heapq
from collections import Counter
from collections.abc import Iterator

# Each node's neighbours. Nodes are numbered from zero.
Adjacency = list[set[int]]

_MAX_REFINING = 400_000
_MAX_STEPS = 2_000_000


def isomorphic(first: Adjacency, second: Adjacency) -> bool | None:
    """None if the search was too long."""
    ours, theirs = _colours(first, second)
    if Counter(ours) != Counter(theirs):
        return False
    order = _order(first, ours)
    images: dict[int, int] = {}
    taken: set[int] = set()
    steps = 0

    def candidates(node: int) -> Iterator[int]:
        nonlocal steps
        placed = {images[neighbour] for neighbour in first[node] if neighbour in images}
        steps += len(first[node])
        for image in min((second[n] for n in placed), key=len) if placed else range(len(second)):
            steps += 1
            if image not in taken and theirs[image] == ours[node]:
                steps += len(second[image])
                if second[image] & taken == placed:
                    yield image

    trying = [candidates(order[0])]
    while trying and steps < _MAX_STEPS:
        node = order[len(trying) - 1]
        if node in images:
            taken.remove(images.pop(node))
        image = next(trying[-1], None)
        if image is None:
            trying.pop()
            continue
        images[node] = image
        taken.add(image)
        if len(images) == len(order):
            return True
        trying.append(candidates(order[len(trying)]))
    return None if trying else False


def _colours(first: Adjacency, second: Adjacency) -> tuple[list[int], list[int]]:
    """Colours that any isomorphism must keep: a node's next colour is made of its neighbours'."""
    both = first + [{len(first) + n for n in neighbours} for neighbours in second]
    colours = list(map(len, both))
    for _ in range(_MAX_REFINING // (len(both) + sum(colours))):
        palette: dict[tuple[int, ...], int] = {}
        before = len(set(colours))
        colours = [
            palette.setdefault((colours[node], *sorted(colours[n] for n in neighbours)), len(palette))
            for node, neighbours in enumerate(both)
        ]
        if len(palette) == before:
            break
    return colours[: len(first)], colours[len(first) :]


def _order(graph: Adjacency, colours: list[int]) -> list[int]:
    """The most constrained node first, so that a wrong choice shows early."""
    alike = Counter(colours)
    placed_neighbours = [0] * len(graph)
    waiting = [(0, alike[colour], node) for node, colour in enumerate(colours)]
    heapq.heapify(waiting)
    order: dict[int, None] = {}
    while waiting:
        *_, node = heapq.heappop(waiting)
        if node not in order:
            order[node] = None
            for neighbour in graph[node]:
                placed_neighbours[neighbour] += 1
                heapq.heappush(waiting, (-placed_neighbours[neighbour], len(order), neighbour))
    return list(order)
