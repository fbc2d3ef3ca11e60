"""The circulation of least cost in a small graph whose arcs have convex costs, by cancelling negative cycles.

With convex costs, a circulation that no cycle makes cheaper is the cheapest of all. Flow is first moved in large
steps and then in halves of them, so the work grows with the logarithm of the flow.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

_PRECISION = 10**15


class Arc(NamedTuple):
    """An arc between two numbered vertices, with the cost of each flow on it."""

    tail: int
    head: int
    cost: Callable[[int], Fraction]


class _Move(NamedTuple):
    """More flow along an arc, or less against it."""

    tail: int
    head: int
    cost: int
    arc: int
    change: int


def _cycle(reached_by: dict[int, _Move]) -> list[_Move]:
    """A cycle among the moves that last improved each vertex, if there is one."""
    walk_of: dict[int, int] = {}
    for first in reached_by:
        vertex = first
        while vertex in reached_by and vertex not in walk_of:
            walk_of[vertex], vertex = first, reached_by[vertex].tail
        if walk_of.get(vertex) == first:
            moves = [reached_by[vertex]]
            while moves[-1].tail != vertex:
                moves.append(reached_by[moves[-1].tail])
            return moves
    return []


def _negative_cycle(moves: Sequence[_Move], distance: list[int]) -> list[_Move]:
    """Bellman and Ford's search. Any distances will do as a start, and those of the last search save most of it."""
    reached_by: dict[int, _Move] = {}
    while True:
        improved = False
        for move in moves:
            if distance[move.tail] + move.cost < distance[move.head]:
                distance[move.head], reached_by[move.head], improved = distance[move.tail] + move.cost, move, True
        if (found := _cycle(reached_by)) or not improved:
            return found


def cheapest_circulation(arcs: Sequence[Arc], vertices: int, largest_flow: int) -> list[int]:
    """The flow on each arc."""
    flows, distance = [0] * len(arcs), [0] * vertices

    @cache
    def moves_on(number: int, flow: int, step: int) -> list[_Move]:
        arc = arcs[number]
        # Costs round up, so a cycle that seems to save really does, and the search ends.
        return [
            _Move(tail, head, math.ceil((arc.cost(flow + change) - arc.cost(flow)) * _PRECISION), number, change)
            for tail, head, change in ((arc.tail, arc.head, step), (arc.head, arc.tail, -step))
            if flow + change >= 0
        ]

    for step in (2**power for power in reversed(range(largest_flow.bit_length()))):
        while cycle := _negative_cycle([m for n, flow in enumerate(flows) for m in moves_on(n, flow, step)], distance):
            for move in cycle:
                flows[move.arc] += move.change
    return flows
