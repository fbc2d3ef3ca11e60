"""The tests of a full reservation: under a training burst, when a replica dies, and when a node does."""

from collections.abc import Iterator
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.reservation import InferenceReservation, ReservationStatus, Unit
from bulkhead.drill import pods
from bulkhead.drill.results import Check, Failed, Outcome, Skipped, judged, refusing_policy
from bulkhead.drill.scenario import DRAIN, PER_POD, Scenario
from bulkhead.drill.view import View
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.parse.resources import read_resource
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.preexisting import left_alone_for
from bulkhead.sandbox.kubelets.records import STOP_AFTER

_LONGEST_HEALING = timedelta(minutes=1)
_HARMLESS = {"priorityClassName": names.TROUGH_CLASS}
"""The class of the training burst, whose pods preempt nobody and yield to any other training."""


def burst(scenario: Scenario) -> Iterator[Check]:
    resources, view, trainer = scenario.resources, scenario.afresh(), scenario.trainer()
    try:
        scenario.server()
    except Skipped as why:
        yield Check(Outcome.SKIPPED, "Serving is at its peak", str(why))
    else:
        started = scenario.fill()
        view = scenario.look()
        used, peak = gpus_of(view.serving(), view.resource), view.pool.demand.gpus
        own = f"{count(len(started), 'pod')} of the drill's among them"
        outcome, rest = (Outcome.PASSED, "") if used >= peak else (Outcome.SKIPPED, "; no more fit beside the others")
        yield Check(outcome, "Serving is at its peak", f"{used:,} of {count(peak, 'GPU')} in use, {own}{rest}")

    free = [view.free(node) for node in view.cluster.nodes.values()]
    sizes, left = [], scenario.quota_left(trainer)
    for size in sorted(free, reverse=True):
        if size := int(min(size, left)):
            sizes.append(size)
            left -= size
    if not sizes:
        raise Skipped(
            f"The namespace {trainer} has no quota left. Name another with -n." if any(free) else "No GPU is free."
        )
    fields = _HARMLESS if _is_admitted_bare(scenario, trainer) else _HARMLESS | scenario.joined(trainer)
    made = resources.create_all([scenario.pod("burst", trainer, size, fields) for size in sizes])
    asked = dict(zip(made, sizes, strict=True))
    resources.until(
        lambda: all(pods.is_decided(resources.pod(name)) for name in made),
        lambda: "the scheduler was not done.",
        len(made) * PER_POD,
    )

    placed = sum(size for name, size in asked.items() if pods.node_of(resources.pod(name)))
    held = f", the quota holds back {sum(free) - sum(sizes):,}" if sum(free) > sum(sizes) else ""
    where = f" on {some(scenario.nodes_of(made), 4)}" if placed else ""
    yield judged(
        True,
        f"Training asks for all {count(sum(free), 'free GPU')}",
        f"{trainer} gets {placed:,}{where}, and waits for {sum(sizes) - placed:,}{held}",
    )
    before, after = {pod.uid for pod in view.serving() if view.is_mine(pod.name)}, scenario.look()
    touched, lost = scenario.nodes_of(made) & view.reserved, before - {pod.uid for pod in after.serving()}
    untouched = f"{count(sum(map(after.free, after.nodes)), 'GPU')} of {scenario.name} stay free"
    evidence = f"training landed on {some(touched)}" if touched else f"{count(len(lost), 'replica')} stopped"
    yield judged(not touched and not lost, "No reserved GPU is touched", evidence if touched or lost else untouched)


def replica(scenario: Scenario) -> Iterator[Check]:
    resources, view = scenario.resources, scenario.look()
    if not view.pool.demand.failures:
        raise Skipped(f"The reservation {scenario.name} declares no failover, so it keeps no spare.")
    namespace = scenario.server()
    if scenario.fill():
        view = scenario.look()
    mine = [pod for pod in view.serving() if view.is_mine(pod.name)]
    victim = max(mine, key=lambda pod: pod.gpus(view.resource), default=None)
    size = victim.gpus(view.resource) if victim else view.pool.demand.widest_pod
    if not (roomy := {node.name for node in view.nodes if view.free(node) >= size}):
        raise Failed(
            f"No node of {scenario.name} has {count(size, 'GPU')} free, so there is no spare to absorb a replica."
        )
    if roomy <= view.fragile():
        raise Skipped(f"A replacement could preempt somebody else's pod on {some(roomy)}.")

    if victim:
        if scenario.sandbox:  # Its kubelets run no preStop hook.
            scenario.client.patch(
                kinds.POD, victim.name, {"metadata": {"annotations": {STOP_AFTER: "grace"}}}, victim.namespace
            )
        resources.remove(victim.name, grace=DRAIN)
        yield judged(
            True, "A replica is killed", f"it held {count(size, 'GPU')} on {victim.node}, and is slow to let go"
        )
    else:
        why = "real replicas fill the reservation, and the drill kills none of them, so it only starts the replacement"
        yield Check(Outcome.SKIPPED, "A replica is killed", why)
    [name] = scenario.nodes_of(scenario.replace(namespace, [size]))
    where = f"the spare node {name}" if name in view.spares else f"{name}, in the reserved GPUs above the peak"
    yield judged(
        name in roomy, "The spare absorbs it", f"the replacement is Ready on {where if name in roomy else name}"
    )
    if victim:
        resources.remove(victim.name)
        resources.wait(lambda: resources.is_gone(victim.name))


def node(scenario: Scenario) -> Iterator[Check]:
    resources, sandbox = scenario.resources, scenario.sandbox
    if sandbox is None:
        raise Skipped("The drill kills nodes only in a sandbox.")
    view = scenario.afresh()
    if view.pool.demand.unit is Unit.REPLICA or not view.pool.demand.failures:
        raise Skipped(f"The reservation {scenario.name} does not declare that it absorbs the loss of a node.")
    if others := _disturbed_by_healing(view):
        raise Skipped(f"Healing could evict {some(others)}.")
    namespace = scenario.server()
    scenario.fill()
    view = scenario.look()
    victim = _only_ours(view)
    lost = view.cluster.pods_on(victim).serving

    resources.undo.callback(sandbox.revive_node, victim.name)
    sandbox.kill_node(victim.name)
    for pod in lost:
        resources.remove(pod.name)
    yield judged(True, "A node is killed", f"{victim.name} ran {count(len(lost), 'replica')}")
    nodes = scenario.nodes_of(scenario.replace(namespace, [pod.gpus(view.resource) for pod in lost]))
    held = {node.name for node in view.nodes}
    yield judged(nodes <= held, "The spare absorbs it", f"the replacements are Ready on {some(nodes)}", scene=True)

    delay, claim = view.pool.obj.spec.healing.after, "A new spare arrives"
    if delay > _LONGEST_HEALING:
        yield Check(Outcome.SKIPPED, claim, f"healing.after is {format_duration(delay)}, too long to wait for")
        return
    status = resources.until(
        lambda: _healed(scenario, held),
        lambda: "the reservation had no new node. Is the operator running?",
        delay.total_seconds(),
    )
    if status.shortfall_gpus:
        yield Check(
            Outcome.SKIPPED, claim, f"the cluster has no node for it, and {scenario.name} reports its shortfall"
        )
    else:
        new = some(set(status.nodes) - held)
        yield judged(
            True, claim, f"{new} joined, with healing.after at {format_duration(delay)}; FailoverReady is true"
        )


def _is_admitted_bare(scenario: Scenario, namespace: str) -> bool:
    """Where it can, the burst names no pool, so that only Bulkhead keeps it off the reservation."""
    try:
        scenario.resources.create(scenario.pod("burst", namespace, 1, _HARMLESS), dry_run=True)
    except ApiError as error:
        if refusing_policy(error):
            return False
        raise
    return True


def _disturbed_by_healing(view: View) -> list[str]:
    nodes = (
        s for s in view.cluster.nodes.values() if view.pool in s.matches and not isinstance(s.current_pool, Reservation)
    )
    node_pods = [view.cluster.pods_on(node) for node in nodes if not left_alone_for(view.cluster, node)]
    borrows = {f"the borrow {borrow.name}" for borrow in view.cluster.lent.values()}
    return [
        *(pod.key for there in node_pods for pod in there.foreign_pods),
        *borrows,
    ]


def _only_ours(view: View) -> ManagedNode:
    for node in view.nodes:
        there = [pod for pod in view.snapshot.pods.get(node.name, ()) if not pod.daemon_set]
        if there and all(view.is_mine(pod.name) for pod in there):
            return node
    raise Skipped("Every node that serves runs somebody else's pods.")


def _healed(scenario: Scenario, before: set[str]) -> ReservationStatus | None:
    """The status, once it has a new node and a spare, or says that there is none to be had."""
    reservation = read_resource(scenario.client.get(kinds.RESERVATION, scenario.name))[0]
    assert isinstance(reservation, InferenceReservation)
    status, filled = reservation.status, reservation.status.condition(Type.FILLED)
    short = filled is not None and filled.reason == Reason.SHORTFALL
    failover = status.condition(Type.FAILOVER_READY)
    has_a_spare = failover is not None and (failover.status == "True" or failover.reason == Reason.NEEDS_OPERATOR)
    return status if short or (set(status.nodes) - before and has_a_spare) else None
