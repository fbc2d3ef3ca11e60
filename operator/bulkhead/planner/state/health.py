"""Decides whether a reserved node is healthy enough to count, and keeps the timers of its outages.

A node that is out keeps counting through the healing delay, so a blip or a drained upgrade moves nothing. Past the
delay it is replaced. When it comes back it is on probation, for longer each time, so a node that flaps cannot send its
replacement back and forth.

A node whose labels stop matching the pool, or whose count of GPUs multiplies, is out in the same way. GPU Feature
Discovery restarting looks like the first, and time-slicing like the second, and both often pass.
"""

from dataclasses import replace
from datetime import timedelta

from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.node_fields import NodeState
from bulkhead.planner.records.snapshot import Node

PROBATION_FACTOR = 4
MEMORY = timedelta(hours=1)
"""The longest probation, and how long a node must then stay well for its outages to be forgotten."""


def is_whole(node: Node, resource: str, known_size: int = 0) -> bool:
    return 0 < node.usable(resource) >= max(node.size(resource), known_size)


def assess(node: Node, state: NodeState, pool: Reservation, clock: Clock, *, matches: bool) -> NodeState:
    """The node's state with its timers brought up to date. `matches` says whether its labels suit the pool."""
    resource, healing = pool.node_spec.resource, pool.obj.spec.healing
    size, usable = node.size(resource), node.usable(resource)
    if size == usable == state.gpus and matches and not (state.out_since or state.back_since):
        return state
    multiplied = 0 < 2 * state.gpus <= size
    if size > state.gpus and (not state.gpus or (matches and not multiplied)):
        state = replace(state, gpus=size)
    matches = matches or state.adopted_at is not None  # a node that has just joined may have yet to get its labels
    if usable >= state.gpus and matches and not multiplied:  # also a new node that has yet to show any GPU
        return _well(state, healing.after, clock) if state.out_since or state.back_since else state
    if not matches and not state.out_since and pool.obj.status.observed_generation != pool.obj.metadata.generation:
        return replace(state, out_since=clock.now, replaced=True)  # the spec has changed, not the node

    # A cordon does not turn a node that failed into maintenance, until the cordon is all that is wrong with it.
    failed = (
        state.out_since and not state.cordoned and not (node.ready and node.allocatable.get(resource) == state.gpus)
    )
    maintenance = node.cordoned and not failed and not node.leaving
    if state.out_since is None or state.cordoned != maintenance:
        # A node that is uncordoned before its device plugin is back starts the shorter delay from now.
        again = state.replaced and state.out_since is None and not maintenance
        state = replace(
            state, out_since=clock.now, cordoned=maintenance, back_since=None, outages=state.outages + again
        )
    delay = timedelta() if node.leaving else healing.after_cordon if maintenance else healing.after
    if not state.replaced and state.out_since and clock.reached(state.out_since + delay):
        state = replace(state, replaced=True, outages=state.outages + (not maintenance))
    # A count that has lasted, and is a multiple or a divisor of the known one, is the node's size from now on.
    if state.replaced and matches and usable == size > 0 and (multiplied or state.gpus % size == 0):
        return _well(replace(state, gpus=size, outages=0), healing.after, clock)
    return state


def _well(state: NodeState, healing_delay: timedelta, clock: Clock) -> NodeState:
    back_since = state.back_since or clock.now
    if state.outages <= 0 or clock.reached(back_since + 2 * MEMORY):
        return replace(state, out_since=None, cordoned=False, replaced=False, outages=0, back_since=None)
    probation = min(MEMORY, max(healing_delay, timedelta(seconds=1)) * PROBATION_FACTOR ** min(state.outages, 6))
    replaced = state.replaced and not clock.reached(back_since + probation)
    return replace(state, out_since=None, cordoned=False, replaced=replaced, back_since=back_since)
