"""Random fleets, specs, faults, clock steps and crashes.

`World` checks every plan against `promises`, and fails without a fixed point. The checks here need a whole history. To
search further, raise BULKHEAD_SEEDS.
"""

import os
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import count

import pytest

from bulkhead.api import names
from bulkhead.api.borrow import Phase
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.planner.plan import plan
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.node_fields import ManagedNodeFields
from tests.planner import builders as make
from tests.planner.world import World

SEEDS = range(int(os.environ.get("BULKHEAD_SEEDS", "6")))
STEPS = 40
POOLS = {"toPools": ["training"], "idleFor": "20s"}
RESERVATIONS = ("chat", "search")


class Chaos:
    def __init__(self, seed):
        self.chance, self.serial = random.Random(seed), count()
        self.sizes = self.pick((8,), (8,), (8, 8, 4), (8, 4, 2))
        self.world = World([self.node() for _ in range(self.chance.randint(7, 14))], mutation=self.pick(None, "v1"))
        for _ in range(self.chance.randint(0, 4)):
            self.intrude()
        self.world.add(self.reservation("chat"), self.burst_pool())
        generous = make.lending(maxGpus=24, maxRepeat="100h", windows=[make.window("11:00", "14:00")])
        self.world.edit(
            "chat", namespaces=["chat"], mode="Enforce", lending=generous | POOLS
        )  # until an edit says otherwise
        for start in (self.borrow, self.borrow, self.train, self.train, self.train):
            start()

    def pick(self, *options):
        return self.chance.choice(options)

    def name(self, stem):
        return f"{stem}-{next(self.serial)}"

    def node(self, **record):
        place = {"zone": self.pick(*"abc"), "fabric": self.pick(*"xxy")}
        return make.node(self.name("gpu"), self.pick(*self.sizes), self.pick("H100", "H100", "A100"), **place | record)

    def reservation(self, name):
        shapes = self.chance.sample([(1, 1), (2, 1), (3, 1), (4, 1), (8, 1), (8, 1), (16, 2)], self.pick(1, 1, 2))
        workloads = [make.workload(self.pick(1, 2, 3), g, self.name("model"), podsPerReplica=p) for g, p in shapes]
        terms = make.lending(maxGpus=self.pick(8, 16, 32), maxDuration=self.pick("8h", "8h", "10m"), maxRepeat="100h")
        hours = self.pick([], [], [make.window("11:00", "12:30"), make.window("13:00", "15:00")])
        start = self.world.now + timedelta(minutes=self.pick(1, 20))
        launch = {"name": "launch", "startsAt": start, "endsAt": start + timedelta(minutes=30), "prepare": "10m"}
        launch["workloads"] = workloads[:1]
        return make.reservation(
            *workloads,
            name=name,
            namespaces=self.pick(*[[name]] * 9, [], [name, "research"], [*RESERVATIONS]),
            mode=self.pick(*["Enforce"] * 7, "Warn"),
            precedence=self.pick(0, 0, 1),
            nodes=self.pick({}, {}, {"products": ["H100"]}, {"fabricLabel": "fabric"}),
            failover=self.pick({}, {}, {}, {"count": 0}, {"count": 2}, {"unit": "Replica"}, {"unit": "Zone"}),
            overflow=self.pick(None, None, {"burstPool": "training", "maxGpus": 8}),
            lending=terms | {"windows": hours, "reclaimWithin": self.pick("60s", "10s")} | POOLS,
            healing={"finishWithin": self.pick("0s", "10m", "2h")},
            schedule=self.pick([], [], [], [launch]),
        )

    def burst_pool(self):
        end = self.pick(None, None, self.world.now + timedelta(hours=1))
        nodes = self.pick({}, {}, {"products": ["H100"]})
        return make.burst_pool(nodes=nodes, endsAt=end, mode=self.pick(*["Enforce"] * 7, "Warn"))

    def act(self):
        """One event, which the operator has yet to see."""
        work = (self.serve, self.serve, self.train, self.train, self.end_a_pod, self.borrow, self.borrow, self.revoke)
        work += (self.extend,)
        trouble = (self.fail, self.repair, self.repair, self.replace_a_node, self.intrude, self.tamper)
        self.pick(*work, *trouble, self.edit, self.edit)()

    def serve(self):
        if (name := self.pick(*RESERVATIONS)) in self.world:
            spec = self.world[name].spec
            load = self.pick(*spec.workloads)
            pod = make.serving(
                self.name(name), load.gpus_per_replica // load.pods_per_replica, pool=name, namespace=name
            )
            spilt = replace(pod, pool=None, tolerations=make.tolerating(name, "training"))
            self.world.put(spilt if spec.overflow else pod)

    def train(self):
        kind = self.pick(names.BURST_CLASS, names.TROUGH_CLASS, names.MUST_FINISH_CLASS)
        pod = make.training(self.name("job"), self.pick(1, 4, 8), priority_class=kind, grace=self.pick(5, 30, 900))
        self.world.put(pod)
        self.pick(set(), set(), self.world.protected).add(pod.name)

    def intrude(self):
        where = self.pick(*self.world.nodes)
        self.world.put(make.pod(self.name("stray"), self.pick("research", "lab"), self.pick(0, 1), where))

    def end_a_pod(self):
        if self.world.pods:
            del self.world.pods[self.pick(*self.world.pods)]

    def borrow(self):
        until = self.pick(*[None] * 5, self.world.now + timedelta(hours=30))
        asked = {
            "gpus": self.pick(1, 1, 4, 8, 9),
            "duration": self.pick("45s", "10m", "10m", "2h"),
            "repeatUntil": until,
            "extendableTo": None if until else self.pick(None, "2h"),
            **self.pick(
                {}, {}, {"gpus": 24, "minGpus": self.pick(0, 1)}, {"gpus": 24, "minGpus": 0, "burstPool": "training"}
            ),
        }
        request = make.borrow(self.name("loan"), reservation=self.pick(*["chat"] * 4, "search"), **asked)
        self.world.put(request)
        if decision := self.pick(*["Approved"] * 10, "Denied", None):
            self.world.put_decision(request.name, decision=decision)

    def extend(self):
        if active := [each for each in self.world.snapshot().borrows if each.status.phase is Phase.ACTIVE]:
            before = self.pick(*active)
            same = before.spec.model_dump(by_alias=True, include={"reservation", "gpus", "min_gpus", "burst_pool"})
            request = make.borrow(self.name("more"), extends=before.name, duration=self.pick("45s", "10m"), **same)
            self.world.put(request)
            self.world.put_decision(request.name)

    def use_the_loans(self):
        for loan in self.world.admission.loans:
            grace = self.pick(1, loan.longest_grace)
            if loan.burst_pool:
                self.world.put(make.trough(self.name("fill"), 2, grace=grace))
            elif sum(pod.loan == loan.id for pod in self.world.pods.values()) < 2:
                self.world.put(make.borrower(self.name("tune"), self.world[loan.borrow], 2, grace=grace))
            elif self.chance.random() < 0.1:
                self.world.put_revocation(loan.borrow)

    def revoke(self):
        live = [each for each in self.world.snapshot().borrows if each.status.phase is not Phase.FINISHED]
        if live := [each for each in live if each.status.has_loan] or live:
            self.pick(self.world.put_revocation, self.world.put_revocation, self.world.put_deletion)(
                self.pick(*live).name
            )

    def fail(self):
        node = self.pick(*self.world.nodes.values())
        fault = self.pick({"ready": False}, {"cordoned": True}, {"allocatable": {names.GPU: self.pick(0, 1)}})
        self.world.put(replace(node, **fault))

    def repair(self):
        if broken := [each for each in self.world.nodes.values() if each.usable(names.GPU) < each.size(names.GPU)]:
            node = self.pick(*broken)
            self.world.put(replace(node, ready=True, cordoned=False, allocatable=node.capacity))

    def replace_a_node(self):
        self.world.put_deletion(self.pick(*self.world.nodes))
        self.world.put(self.node(managed=ManagedNodeFields(self.pick(None, None, "chat", "training"))))

    def tamper(self):
        node = self.pick(*self.world.nodes.values())
        edit = self.pick(
            {"taints": frozenset()}, {"pool": None}, {"loan": None}, {"state": None}, ManagedNodeFields()._asdict()
        )
        self.world.put(replace(node, managed=node.managed._replace(**edit)))

    def edit(self):
        name = self.pick(*RESERVATIONS, *RESERVATIONS, "training")
        pool = self.burst_pool() if name == "training" else self.reservation(name)
        if name not in self.world:
            self.world.put(pool)
        elif self.chance.random() < 0.15:
            self.world.put_deletion(name)
        else:
            fields = self.chance.sample(sorted(type(pool.spec).model_fields), 3)
            self.world.put_edit(name, **pool.spec.model_dump(mode="json", by_alias=True, include=set(fields)))

    def crash(self):
        """A pass of which only the first few writes happen, or of which some fail."""
        cut, failing = (
            lambda due: due[: self.chance.randint(0, len(due))],
            lambda due: [w for w in due if self.pick(0, 1)],
        )
        self.world.step(self.pick(cut, cut, failing))

    def pause(self):
        return self.pick(*["1s", "5s", "31s"] * 3, "2m", "2m", "11m", "45m")


def nothing_is_due_before_wake_at(world):
    moments = [world.plan.wake_at - timedelta(milliseconds=1)] if world.plan.wake_at else []
    for moment in moments or [world.now + timedelta(days=9)]:
        assert not list(world.due(plan(world.snapshot(), moment))), moment


def no_loan_is_overdue(world):
    for borrow in world.snapshot().borrows:
        status = borrow.status
        if status.has_loan and world.now > (status.reclaim.deadline if status.reclaim else status.expires_at) + MARGIN:
            left = [pod for pod in world.pods.values() if pod.node in status.nodes and (pod.loan or pod.deadline)]
            assert left, borrow
            assert not any(world.nodes[pod.node].ready for pod in left), borrow
    loans = {
        name: borrow.node_label
        for borrow in world.snapshot().borrows
        if borrow.status.has_loan
        for name in borrow.status.nodes
    }
    assert all(node.managed.loan in (None, loans.get(name)) for name, node in world.nodes.items())


def status_tells_the_truth(world):
    snapshot = world.snapshot()
    for pool in (*snapshot.reservations, *snapshot.burst_pools):
        assert list(pool.status.nodes) == world.held(pool.name)
    for pool in snapshot.reservations:
        assert not [pod for pod in world.pods.values() if pod.node in pool.status.spare_nodes and pod.requests]
        if pool.status.lendable_gpus:
            assert (pool.status.shortfall_gpus, world.condition(pool.name, "FailoverReady").status) == (0, "True")


def no_shortfall_that_a_burst_node_would_cure(world):
    """A product on which no replica runs cures a shortfall of the peak, and is no spare."""
    snapshot = world.snapshot()
    for pool in snapshot.reservations:
        if pool.status.shortfall_gpus and pool.spec.mode == "Enforce" and not pool.deleting:
            demand, fleet = world.plan.cluster.pools.by_name[pool.name].demand, Counter()
            held, spares = map(world.nodes.get, world.held(pool.name)), Counter()
            served = {*pool.status.namespaces, *pool.status.leaving_namespaces}
            in_use = {
                node.labels[names.GPU_PRODUCT]
                for node in held
                for pod in snapshot.pods.get(node.name, ())
                if pod.requests and pod.priority >= 0 and pod.namespace in served
            }
            for name, node in world.nodes.items():
                state, users = (
                    node.managed.state,
                    {pod.namespace for pod in snapshot.pods.get(name, ()) if pod.requests},
                )
                theirs = state and (state.moving_to not in (None, pool.name) or node.managed.pool_class != names.BURST)
                theirs = theirs or (state and state.pinned)
                for_the_taking = (
                    not theirs and users <= trainers(snapshot) and node.usable(names.GPU) == node.size(names.GPU)
                )
                if pool.spec.nodes.matches(node.labels) and (
                    for_the_taking or (node.managed.pool == pool.name and not state.moving_to)
                ):
                    fleet[demand.shape(node.usable(names.GPU), node.labels)] += 1
                    if not in_use or node.labels[names.GPU_PRODUCT] in in_use or node.managed.pool == pool.name:
                        spares[demand.shape(node.usable(names.GPU), node.labels)] += 1
            fleet = fleet if demand.missing(spares) else spares
            assert demand.missing_after_failure(fleet) >= pool.status.shortfall_gpus, pool.name


def trainers(snapshot):
    return {namespace for pool in snapshot.burst_pools for namespace in pool.status.namespaces}


def comes_to_rest(world):
    """Left alone for longer than any delay, no node is on the move and none moves again."""
    world.wait("4h")
    for name, node in world.nodes.items():
        assert not node.ready or not node.managed.state or not node.managed.state.moving_since, name
    if not any(borrow.status.phase is not Phase.FINISHED for borrow in world.snapshot().borrows):
        world.writes = 0
        assert world.wait("100h").writes == 0


def deleting_the_pools_leaves_no_mark(world):
    world.pods.clear()
    for name in (*RESERVATIONS, "training"):
        if name in world:
            world.put_deletion(name)
    world.settle().wait("15m")
    assert {name: node.managed for name, node in world.nodes.items() if node.managed.state or node.managed.taints} == {}


@cache
def live_through(seed):
    chaos = Chaos(seed)
    world = chaos.world
    for _ in range(STEPS):
        chaos.act()
        for _ in range(chaos.pick(0, 1, 3) if seed % 2 else 0):
            chaos.crash()
            if chaos.chance.random() < 0.3:
                chaos.act()
        if world.settle().admission.loans:
            chaos.use_the_loans()
            world.settle()
        nothing_is_due_before_wake_at(world)
        world.wait(chaos.pause())
        no_loan_is_overdue(world)
        status_tells_the_truth(world)
        no_shortfall_that_a_burst_node_would_cure(world)
    comes_to_rest(world)
    deleting_the_pools_leaves_no_mark(world)
    return world


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(seed):
    live_through(seed)


def test_the_histories_are_eventful():
    worlds = [live_through(seed) for seed in SEEDS]
    loans = [loan for world in worlds for borrow in world.snapshot().borrows for loan in borrow.status.loans]
    assert {change.step for world in worlds for change in world.changes} >= set(NodeAction) - {NodeAction.CANCEL}
    assert {each.cause for world in worlds for each in world.evicted} >= {Cause.RECLAIM, Cause.DRAIN, Cause.INTRUDER}
    assert {loan.reason for loan in loans} >= {"Expired", "Recalled", "Revoked"}


def outcome(world):
    nodes = {name: (*node.managed[:4], node.managed.autoscaler_annotations) for name, node in world.nodes.items()}
    return nodes, world.counted, world.admission, world.evictions(), world.status().phase, world.status().expires_at


def busy_world():
    world = World(make.fleet(5), make.reservation(lending=make.lending()), make.burst_pool())
    return world.add(make.serving("chat-0"), make.training("job-0"), make.training("job-1"), make.borrow())


def lent_world():
    world = busy_world().decide()
    return world.add(make.borrower("tune-0", world["finetune"]))


STORIES = {
    "an activation": (busy_world, lambda world: world.put_decision()),
    "a reclaim": (lent_world, lambda world: world.put_revocation()),
    "a node move": (busy_world, lambda world: world.put_deletion("gpu-2")),
    "a release": (busy_world, lambda world: world.put_edit("chat", workloads=[make.workload(1, 8)])),
}


@pytest.mark.parametrize(("start", "event"), STORIES.values(), ids=STORIES)
def test_a_crash_between_any_two_writes_ends_in_the_same_state(start, event):
    def ending(crash_after):
        world = start()
        world.writes, world.crash_after = 0, crash_after
        event(world)
        return world.settle().wait("5m")

    whole = ending(None)
    assert whole.writes > 4
    for writes in range(1, whole.writes):
        assert outcome(ending(writes)) == outcome(whole), writes
