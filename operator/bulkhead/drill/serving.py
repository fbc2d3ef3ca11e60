"""The tests of a full reservation: under a training burst, when a replica dies, and when a node does."""

from collections.abc import Iterator
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.reservation import InferenceReservation, ReservationStatus, Unit
from bulkhead.drill import pods
from bulkhead.drill.results import Check, Failed, Outcome, Skipped, judged, refusing_policy
from bulkhead.drill.scenario import DRAIN, PER_POD, Stage
from bulkhead.drill.view import View
from bulkhead.kube import kinds, records
from bulkhead.kube.client import ApiError
from bulkhead.planner.cluster_state import Seat, gpus_of
from bulkhead.planner.pools import Reservation
from bulkhead.sandbox.kubelets.records import STOP_AFTER

_LONGEST_HEALING = timedelta(minutes=1)
_HARMLESS = {"priorityClassName": names.TROUGH_CLASS}
"""Such a pod preempts nobody, and yields to any other training."""


def burst(stage: Stage) -> Iterator[Check]:
    rig, view, trainer = stage.rig, stage.afresh(), stage.trainer()
    try:
        stage.server()
    except Skipped as why:
        yield Check(Outcome.SKIPPED, "Serving is at its peak", str(why))
    else:
        started = stage.fill()
        view = stage.look()
        used, peak = gpus_of(view.serving(), view.resource), view.pool.demand.gpus
        own = f"{count(len(started), 'pod')} of the drill's among them"
        outcome, rest = (Outcome.PASSED, "") if used >= peak else (Outcome.SKIPPED, "; no more fit beside the others")
        yield Check(outcome, "Serving is at its peak", f"{used:,} of {count(peak, 'GPU')} in use, {own}{rest}")

    free = [view.free(seat) for seat in view.survey.seats.values()]
    sizes, left = [], stage.quota_left(trainer)
    for size in sorted(free, reverse=True):
        if size := int(min(size, left)):
            sizes.append(size)
            left -= size
    if not sizes:
        raise Skipped(
            f"The namespace {trainer} has no quota left. Name another with -n." if any(free) else "No GPU is free."
        )
    fields = _HARMLESS if _is_admitted_bare(stage, trainer) else _HARMLESS | stage.joined(trainer)
    made = rig.create_all([stage.pod("burst", trainer, size, fields) for size in sizes])
    asked = dict(zip(made, sizes, strict=True))
    rig.until(
        lambda: all(pods.is_decided(rig.pod(name)) for name in made),
        lambda: "the scheduler was not done.",
        len(made) * PER_POD,
    )

    placed = sum(size for name, size in asked.items() if pods.node_of(rig.pod(name)))
    held = f", the quota holds back {sum(free) - sum(sizes):,}" if sum(free) > sum(sizes) else ""
    where = f" on {some(stage.nodes_of(made), 4)}" if placed else ""
    yield judged(
        True,
        f"Training asks for all {count(sum(free), 'free GPU')}",
        f"{trainer} gets {placed:,}{where}, and waits for {sum(sizes) - placed:,}{held}",
    )
    before, after = {pod.uid for pod in view.serving() if view.is_mine(pod.name)}, stage.look()
    touched, lost = stage.nodes_of(made) & view.reserved, before - {pod.uid for pod in after.serving()}
    untouched = f"{count(sum(map(after.free, after.seats)), 'GPU')} of {stage.name} stay free"
    evidence = f"training landed on {some(touched)}" if touched else f"{count(len(lost), 'replica')} stopped"
    yield judged(not touched and not lost, "No reserved GPU is touched", evidence if touched or lost else untouched)


def replica(stage: Stage) -> Iterator[Check]:
    rig, view = stage.rig, stage.look()
    if not view.pool.demand.failures:
        raise Skipped(f"The reservation {stage.name} declares no failover, so it keeps no spare.")
    namespace = stage.server()
    if stage.fill():
        view = stage.look()
    mine = [pod for pod in view.serving() if view.is_mine(pod.name)]
    victim = max(mine, key=lambda pod: pod.gpus(view.resource), default=None)
    size = victim.gpus(view.resource) if victim else view.pool.demand.widest_pod
    if not (roomy := {seat.name for seat in view.seats if view.free(seat) >= size}):
        raise Failed(
            f"No node of {stage.name} has {count(size, 'GPU')} free, so there is no spare to absorb a replica."
        )
    if roomy <= view.fragile():
        raise Skipped(f"A replacement could preempt somebody else's pod on {some(roomy)}.")

    if victim:
        if stage.sandbox:  # Its kubelets run no preStop hook.
            stage.client.patch(kinds.POD, victim.name, {"metadata": {"annotations": {STOP_AFTER: "grace"}}}, namespace)
        rig.remove(victim.name, grace=DRAIN)
        yield judged(
            True, "A replica is killed", f"it held {count(size, 'GPU')} on {victim.node}, and is slow to let go"
        )
    else:
        why = "real replicas fill the reservation, and the drill kills none of them, so it only starts the replacement"
        yield Check(Outcome.SKIPPED, "A replica is killed", why)
    [node] = stage.nodes_of(stage.replace(namespace, [size]))
    where = f"the spare node {node}" if node in view.spares else f"{node}, in the reserved GPUs above the peak"
    yield judged(
        node in roomy, "The spare absorbs it", f"the replacement is Ready on {where if node in roomy else node}"
    )
    if victim:
        rig.remove(victim.name)
        rig.wait(lambda: rig.is_gone(victim.name))


def node(stage: Stage) -> Iterator[Check]:
    rig, sandbox = stage.rig, stage.sandbox
    if sandbox is None:
        raise Skipped("The drill kills nodes only in a sandbox.")
    view = stage.afresh()
    if view.pool.demand.unit is Unit.REPLICA or not view.pool.demand.failures:
        raise Skipped(f"The reservation {stage.name} does not declare that it absorbs the loss of a node.")
    if others := _disturbed_by_healing(view):
        raise Skipped(f"Healing could evict {some(others)}.")
    namespace = stage.server()
    stage.fill()
    view = stage.look()
    victim = _only_ours(view)
    lost = view.survey.load(victim).serving

    rig.undo.callback(sandbox.revive_node, victim.name)
    sandbox.kill_node(victim.name)
    for pod in lost:
        rig.remove(pod.name)
    yield judged(True, "A node is killed", f"{victim.name} ran {count(len(lost), 'replica')}")
    nodes = stage.nodes_of(stage.replace(namespace, [pod.gpus(view.resource) for pod in lost]))
    held = {seat.name for seat in view.seats}
    yield judged(nodes <= held, "The spare absorbs it", f"the replacements are Ready on {some(nodes)}", scene=True)

    delay, claim = view.pool.resource.spec.healing.after, "A new spare arrives"
    if delay > _LONGEST_HEALING:
        yield Check(Outcome.SKIPPED, claim, f"healing.after is {format_duration(delay)}, too long to wait for")
        return
    status = rig.until(
        lambda: _healed(stage, held),
        lambda: "the reservation had no new node. Is the operator running?",
        delay.total_seconds(),
    )
    if status.shortfall_gpus:
        yield Check(Outcome.SKIPPED, claim, f"the cluster has no node for it, and {stage.name} reports its shortfall")
    else:
        new = some(set(status.nodes) - held)
        yield judged(
            True, claim, f"{new} joined, with healing.after at {format_duration(delay)}; FailoverReady is true"
        )


def _is_admitted_bare(stage: Stage, namespace: str) -> bool:
    """Where it can, the burst names no pool, so that only Bulkhead keeps it off the reservation."""
    try:
        stage.rig.create(stage.pod("burst", namespace, 1, _HARMLESS), dry_run=True)
    except ApiError as error:
        if refusing_policy(error):
            return False
        raise
    return True


def _disturbed_by_healing(view: View) -> list[str]:
    seats = (s for s in view.survey.seats.values() if view.pool in s.matches and not isinstance(s.holder, Reservation))
    loads = [view.survey.load(seat) for seat in seats]
    borrows = {f"the borrow {each.name}" for each in view.survey.lent.values()}
    return [*(pod.key for load in loads if not load.undeclared for pod in load.outsiders), *borrows]


def _only_ours(view: View) -> Seat:
    for seat in view.seats:
        there = [pod for pod in view.snapshot.pods.get(seat.name, ()) if not pod.daemon_set]
        if there and all(view.is_mine(pod.name) for pod in there):
            return seat
    raise Skipped("Every node that serves runs somebody else's pods.")


def _healed(stage: Stage, before: set[str]) -> ReservationStatus | None:
    """The status, once it has a new node and a spare, or says that there is none to be had."""
    reservation = records.resource(stage.client.get(kinds.RESERVATION, stage.name))[0]
    assert isinstance(reservation, InferenceReservation)
    status, filled = reservation.status, reservation.status.condition(Type.FILLED)
    short = filled is not None and filled.reason == Reason.SHORTFALL
    return status if short or (set(status.nodes) - before and status.holds(Type.FAILOVER_READY)) else None
