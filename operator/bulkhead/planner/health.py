"""Whether a reserved node still counts.

A node that is out keeps counting through the healing delay, so a blip or a drained upgrade moves nothing. Past the
delay it is replaced. When it comes back it is on probation, for longer each time, so a node that flaps cannot send its
replacement back and forth.
"""

from dataclasses import replace
from datetime import timedelta

from bulkhead.api.reservation import Healing
from bulkhead.planner.clock import Clock
from bulkhead.planner.node_fields import NodeState
from bulkhead.planner.snapshot import Node

PROBATION_FACTOR = 4
MEMORY = timedelta(hours=1)
"""The longest probation, and how long a node must then stay well for its outages to be forgotten."""


def is_whole(node: Node, resource: str, known_size: int = 0) -> bool:
    return 0 < node.usable(resource) >= max(node.size(resource), known_size)


def assess(node: Node, state: NodeState, resource: str, healing: Healing, clock: Clock) -> NodeState:
    """The node's state with its timers brought up to date."""
    if (size := node.size(resource)) > state.gpus:
        state = replace(state, gpus=size)
    if node.usable(resource) >= state.gpus:  # also a new node that has yet to show any
        return _well(state, healing, clock) if state.out_since or state.back_since else state
    # A cordon does not turn a node that failed into maintenance, until the cordon is all that is wrong with it.
    failed = (
        state.out_since and not state.cordoned and not (node.ready and node.allocatable.get(resource) == state.gpus)
    )
    maintenance = node.cordoned and not failed
    if state.out_since is None or state.cordoned != maintenance:
        # A node that is uncordoned before its device plugin is back starts the shorter delay from now.
        again = state.replaced and state.out_since is None and not maintenance
        state = replace(
            state, out_since=clock.now, cordoned=maintenance, back_since=None, outages=state.outages + again
        )
    delay = healing.after_cordon if maintenance else healing.after
    if not state.replaced and state.out_since and clock.reached(state.out_since + delay):
        state = replace(state, replaced=True, outages=state.outages + (not maintenance))
    return state


def _well(state: NodeState, healing: Healing, clock: Clock) -> NodeState:
    back_since = state.back_since or clock.now
    if not state.outages or clock.reached(back_since + 2 * MEMORY):
        return replace(state, out_since=None, cordoned=False, replaced=False, outages=0, back_since=None)
    probation = min(MEMORY, max(healing.after, timedelta(seconds=1)) * PROBATION_FACTOR ** min(state.outages, 6))
    replaced = state.replaced and not clock.reached(back_since + probation)
    return replace(state, out_since=None, cordoned=False, replaced=replaced, back_since=back_since)
