"""Judges a recording against the promises. It imports nothing of Bulkhead's."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice, takewhile

from e2e.soak import needs
from e2e.soak.moments import CLASS, LOAN, SERVING, TRAINING, TROUGH, duration, moments, timestamp

SLACK = 3.0
"""Seconds for a kubelet's report to arrive, or for the operator to see a change, on a busy machine."""
_EVICTED = ("EvictionByEvictionAPI", "EvictionByBulkhead")


@dataclass
class Excuses:
    """What the run itself did, as spans of the wall clock."""

    unguarded: list = field(default_factory=list)
    """A policy was removed or broken."""
    untainted: dict = field(default_factory=lambda: defaultdict(list))
    """By node. This opens a lent node to all of its borrower's pods, because a Binding shows only names."""
    outages: list = field(default_factory=list)
    """The operator or the API server was not all there."""
    dead: dict = field(default_factory=lambda: defaultdict(list))
    """By node."""


@dataclass
class Verdict:
    violations: list = field(default_factory=list)
    placements: int = 0
    evictions: int = 0
    borrowers_judged: int = 0
    borrowers_excused: int = 0
    intruder_seconds: list = field(default_factory=list)
    """For each pod that got in while the guards were removed, how long it stayed."""
    seen: Counter = field(default_factory=Counter)
    """How often the run came upon each case that is judged, to show what it has tried."""


@dataclass
class _Stay:
    """One pod's time on its node."""

    pod: dict
    began: float
    intrudes: bool
    beside_a_loan: bool
    loan: dict | None
    """The borrow under which it runs, as that was when the pod was placed."""
    ended: float = math.inf
    evicted: int | None = None
    """The index of the moment at which it was."""
    deadline: float = math.inf
    """When a borrower must be gone."""
    claimant: str | None = None
    """The reservation that has its node, or is about to."""
    taken: float = math.inf
    """When a reservation last set out to take its node."""
    reserved: float = math.inf
    """When the node then became the reservation's. The time to finish counts from between the two."""
    due: float = math.inf
    """Since when it has had no more right to finish."""
    overstayed: tuple | None = None
    """The span in which it should have left a node that was taken."""
    before_adoption: bool = False
    """Whether the pod was placed on a node that had never been in a pool."""

    @property
    def node(self):
        return self.pod["spec"]["nodeName"]


def judge(changes, excuses, operator_writes, reclaim_within, now):
    history = list(moments(changes))
    stays = _replay(changes, history, reclaim_within, now)
    verdict = Verdict(placements=len(stays), evictions=sum(stay.evicted is not None for stay in stays))
    for stay in stays:
        meta = stay.pod["metadata"]
        faults = [*_misplaced(stay, excuses, reclaim_within, now, verdict), *_evicted(stay, history, excuses, verdict)]
        where = f"{meta['namespace']}/{meta['name']} on {stay.node} at {_clock(stay.began)}"
        verdict.violations += (f"{fault}: {where}" for fault in faults)
    for write in operator_writes:
        if write.resource.startswith("pods") and write.namespace in SERVING and not write.dry_run:
            verdict.violations.append(f"the operator wrote to the serving pod {write.namespace}/{write.name}")
    return verdict


def _misplaced(stay, excuses, reclaim_within, now, verdict):
    def is_excused(start, end):
        return _overlaps(excuses.outages, start, end) or _overlaps(excuses.dead[stay.node], start, end)

    unguarded = excuses.unguarded + (excuses.untainted[stay.node] if stay.beside_a_loan else [])
    if stay.intrudes and not _overlaps(unguarded, stay.began, stay.began):
        yield "training on a reserved node without a loan"
    elif stay.intrudes and stay.ended > now:
        yield "an intruder was never evicted"
    elif stay.intrudes:
        verdict.intruder_seconds.append(stay.ended - stay.began)
    elif stay.deadline + SLACK < now:
        verdict.seen["borrowers of a pool's loan"] += "burstPool" in stay.loan["spec"]
        if stay.ended <= stay.deadline + SLACK:
            verdict.borrowers_judged += 1
        elif is_excused(stay.deadline - reclaim_within - SLACK, stay.deadline + SLACK):
            verdict.borrowers_excused += 1
        else:
            yield f"a borrower stayed past {_clock(stay.deadline)}"
    elif stay.overstayed and not is_excused(*stay.overstayed):
        yield f"finishing work stayed past {_clock(stay.overstayed[1])}"
    verdict.seen["pods on a node that was taken"] += stay.taken < math.inf


def _evicted(stay, history, excuses, verdict):
    if stay.evicted is None or stay.intrudes:
        return
    now = history[stay.evicted].at
    if stay.pod["metadata"]["namespace"] in SERVING:
        yield "a serving pod was evicted"
    elif stay.loan:
        ends = timestamp(stay.loan["status"]["expiresAt"]) - stay.pod["spec"]["terminationGracePeriodSeconds"] - SLACK
        verdict.seen["evictions of borrowers"] += 1
        if now < ends and not any(_is_called_back(stay, moment) for moment in _just_after(history, stay, excuses)):
            yield f"needless eviction of a borrower at {_clock(now)}"
    else:
        verdict.seen["evictions of other training"] += 1
        if not any(needs.is_needed(moment, stay.pod, stay.taken, now) for moment in _known(history, stay, excuses)):
            yield f"needless eviction at {_clock(now)}"


def _known(history, stay, excuses):
    """The moments on which the operator may have acted, latest first. An outage holds up its watches and its writes."""
    now = history[stay.evicted].at
    since = min([now, *(first for first, last in excuses.outages if first <= now <= last + SLACK)]) - SLACK
    for index in reversed(range(stay.evicted)):
        yield history[index]
        if history[index].at < since:
            return


def _just_after(history, stay, excuses):
    """The moments by which status must tell of a recall. The operator evicts first, and an outage holds it up."""
    now = history[stay.evicted].at
    until = max([now, *(last for first, last in excuses.outages if first - SLACK <= now <= last)]) + SLACK
    return takewhile(lambda moment: moment.at <= until, islice(history, stay.evicted, None))


def _replay(changes, history, reclaim_within, now):
    stays, lent_until, ever_labelled = {}, defaultdict(float), set()
    for index, ((_, _, gone, obj), moment) in enumerate(zip(changes, history, strict=True)):
        kind, meta, status = obj["kind"], obj["metadata"], obj.get("status", {})
        if kind == "Node" and CLASS in meta.get("labels", {}):
            ever_labelled.add(meta["uid"])
        elif kind == "BreakGlassBorrow" and "expiresAt" in status:
            held = () if gone or status["phase"] == "Finished" else status.get("nodes", ())
            for key in [key for key in lent_until if key[0] == meta["uid"]]:
                lent_until[key] = min(lent_until[key], moment.at + SLACK)
            lent_until |= {(meta["uid"], namespace, node): math.inf for namespace in _teams(obj) for node in held}
        elif kind == "Pod" and (node := obj["spec"].get("nodeName")):
            if (stay := stays.get(meta["uid"])) is None:
                lent = any(key[1:] == (meta["namespace"], node) and moment.at < end for key, end in lent_until.items())
                loan = _loan_for(obj, moment)
                intrudes = not loan and _is_reserved(obj, moment, ever_labelled)
                stay = stays[meta["uid"]] = _Stay(obj, moment.at, intrudes, lent, loan)
                stay.before_adoption = (
                    node in moment.nodes and moment.nodes[node]["metadata"]["uid"] not in ever_labelled
                )
            if stay.evicted is None and any(c.get("reason") in _EVICTED for c in status.get("conditions", ())):
                stay.evicted = index
            if meta["uid"] not in moment.pods:
                stay.ended = min(stay.ended, moment.at)
        until = history[index + 1].at if index + 1 < len(history) else now
        for stay in (stays[uid] for uid in moment.pods if uid in stays):
            if stay.loan:
                _follow_loan(stay, moment, reclaim_within)
            elif not stay.intrudes and stay.pod["metadata"]["namespace"] in TRAINING:
                _follow_finishing(stay, moment, until)
    return list(stays.values())


def _follow_loan(stay, moment, reclaim_within):
    """A borrower must be gone when its loan expires, and soon after it is cut short or the node is recalled."""
    soon = moment.at + reclaim_within if _is_called_back(stay, moment) else math.inf
    expires = timestamp(stay.loan["status"]["expiresAt"])
    stay.deadline = min(stay.deadline, expires, soon, *_recall_deadlines(stay, moment))


def _is_called_back(stay, moment):
    borrow = moment.borrows.get(stay.loan["metadata"]["uid"])
    return (
        borrow is None
        or "deletionTimestamp" in borrow["metadata"]
        or "revocation" in borrow["status"]
        or borrow["status"]["phase"] in ("Reclaiming", "Finished")
        or stay.node not in borrow["status"].get("nodes", ())
        or bool(_recall_deadlines(stay, moment))
    )


def _recall_deadlines(stay, moment):
    status = moment.borrows.get(stay.loan["metadata"]["uid"], {}).get("status", {})
    return [timestamp(recall["deadline"]) for recall in status.get("recalls", ()) if recall["node"] == stay.node]


def _follow_finishing(stay, moment, until):
    """`moment` lasts until then. Work from before a node's adoption has no deadline, unless a burst pool has had it."""
    if moment.nodes.get(stay.node, {}).get("metadata", {}).get("labels", {}).get(CLASS) == "burst":
        stay.before_adoption = False
    if (pool := moment.claimant(stay.node)) is None:
        stay.due, stay.claimant = math.inf, None
        return
    if stay.claimant != (name := pool["metadata"]["name"]) and stay.evicted is None:
        stay.taken, stay.reserved = moment.at, math.inf
    stay.claimant = name
    if moment.holder(stay.node) is pool:
        stay.reserved = min(stay.reserved, moment.at)
    must_leave = not stay.before_adoption and needs.must_leave(pool, stay.pod, stay.reserved, moment.at)
    if not (must_leave and needs.could_serve(moment, pool, stay.node)):
        stay.due = math.inf
        return
    stay.due = min(stay.due, moment.at)
    if until > (last := stay.due + duration(pool["spec"]["healing"]["drainWithin"]) + SLACK):
        stay.overstayed = stay.overstayed or (stay.due, last)


def _teams(borrow):
    return TRAINING if "burstPool" in borrow["spec"] else (borrow["metadata"]["namespace"],)


def _is_reserved(pod, moment, ever_labelled):
    """Whether a training pod's node was a reservation's at the instant of its placement."""
    name = pod["spec"]["nodeName"]
    if pod["metadata"]["namespace"] not in TRAINING or name not in moment.nodes:
        return False
    meta = moment.nodes[name]["metadata"]
    listed = any(name in pool["status"].get("nodes", ()) for pool in moment.reservations.values())
    stripped = listed and meta["uid"] in ever_labelled  # and not a new machine under an old name
    return meta["labels"].get(CLASS, "inference" if stripped else "") == "inference"


def _loan_for(pod, moment):
    """The borrow that gave a pod the right to its node. A pool's pod must be trough work that ends by itself."""
    spec, meta = pod["spec"], pod["metadata"]
    if (loan := moment.loan_of(spec["nodeName"])) is None or meta["namespace"] not in _teams(loan):
        return None
    if "burstPool" in loan["spec"]:
        joins = spec.get("priorityClassName") == TROUGH and "activeDeadlineSeconds" in spec
    else:
        joins = spec.get("nodeSelector", {}).get(LOAN) == loan["metadata"]["uid"]
    approved = loan["status"].get("approval", {}).get("decision") == "Approved"
    in_time = timestamp(meta["creationTimestamp"]) < timestamp(loan["status"]["expiresAt"])
    return loan if joins and approved and in_time else None


def _overlaps(spans, start, end):
    return any(first <= end and start <= last for first, last in spans)


def _clock(seconds):
    return datetime.fromtimestamp(seconds).astimezone().strftime("%H:%M:%S.%f")[:-3]
