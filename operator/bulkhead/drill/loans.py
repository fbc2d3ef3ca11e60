"""The tests of a borrow: one that runs its time, and one that serving cuts short.

A borrow takes two people. The drill impersonates two users whom it makes up, and gives them the shipped roles for as
long as the test lasts. That needs the rights of a cluster admin, who could approve anything anyway.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.base import Metadata, format_duration
from bulkhead.api.borrow import BorrowSpec, BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import count, some
from bulkhead.api.names import Json
from bulkhead.diagnose.approval import if_approved, verdict
from bulkhead.drill import pods
from bulkhead.drill.results import Check, Failed, Skipped, judged, refusing_policy
from bulkhead.drill.scenario import Scenario, allows
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.write import borrows
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.render import joining

_REASON = "bulkhead drill: a rehearsal, which ends by itself"
_GRACE = 5
_SHORTEST = timedelta(seconds=16)
"""Time to activate, for a pod to start, and for its grace period."""
_LONGEST = timedelta(minutes=10)


def borrow(scenario: Scenario) -> Iterator[Check]:
    loan = _Loan(scenario, _SHORTEST if scenario.sandbox else 3 * _SHORTEST)
    yield _refused("Without approval, a pod is refused", scenario, loan.pod())
    yield loan.self_approval()
    yield loan.approve()
    pod = loan.run_pod()
    yield judged(True, "A pod uses the loan", f"it is Ready on {some(scenario.nodes_of([pod]))}", scene=True)

    status = loan.await_phase(Phase.FINISHED, loan.borrow.spec.duration).status
    if status.reason is not Ending.EXPIRED or status.expires_at is None:
        raise Skipped(f"The loan ended early. {verdict(status)}")
    early = (status.expires_at - status.loans[-1].returned_at).total_seconds()
    stopped = loan.has_stopped(pod)
    back = f"the node was back {abs(early):.1f} s {'before' if early >= 0 else 'after'} expiresAt"
    in_time = early >= -MARGIN.total_seconds()
    yield judged(
        stopped and in_time, "It is reclaimed on time", f"the pod {'was evicted' if stopped else 'remains'}, and {back}"
    )
    yield _refused("Afterwards, a pod is refused", scenario, loan.pod())


def spike(scenario: Scenario) -> Iterator[Check]:
    view = scenario.afresh()
    scenario.server()
    if shared := view.fragile():
        raise Skipped(f"Serving pods that wait could displace somebody else's on {some(shared)}.")
    loan = _Loan(scenario, _LONGEST)
    yield loan.approve()
    pod, nodes = loan.run_pod(), loan.borrow.status.nodes
    yield judged(True, "A pod uses the loan", f"it is Ready on {some(nodes)}")

    scenario.look()
    started = scenario.fill(first=nodes)
    if not (taken := scenario.nodes_of(started).intersection(nodes)):
        raise Skipped("Serving is at its declared peak already, so the drill has no spike to add.")
    yield judged(True, "Serving climbs to its peak", f"{count(len(started), 'more pod')} Ready, also on {some(taken)}")
    limit = loan.borrow.status.reclaim_within or MARGIN
    status = loan.await_phase(Phase.FINISHED, limit).status
    took, stopped = status.loans[-1].reclaim_seconds, loan.has_stopped(pod)
    over = f", and {format_duration(MARGIN)} more for a kubelet to report" * (took > limit.total_seconds())
    yield judged(
        status.reason is Ending.RECALLED and stopped and took <= (limit + MARGIN).total_seconds(),
        "The lent GPUs are back",
        f"the borrow is {status.reason}; reclaim took {took:.1f} s of the {format_duration(limit)} allowed{over}"
        + ", but the pod remains" * (not stopped),
    )


class _Loan:
    """A borrow of the drill's, asked for and not yet approved."""

    def __init__(self, scenario: Scenario, duration: timedelta) -> None:
        self.scenario, self.resources = scenario, scenario.resources
        view = scenario.afresh()
        terms = view.pool.obj.spec.lending
        if terms is None:
            raise Skipped(f"The reservation {scenario.name} lends nothing: it has no spec.lending.")
        if not terms.to:
            raise Skipped("It lends only to burst pools, whose real trough work would take the drill's loan.")
        if not (there := [namespace for namespace in terms.to if namespace in view.snapshot.namespaces]):
            raise Skipped("No namespace in spec.lending.to exists.")
        live = (borrow for borrow in view.snapshot.borrows if borrow.status.phase is not Phase.FINISHED)
        if others := [
            borrow.name for borrow in live if borrow.spec.reservation == scenario.name and borrow.status.approval
        ]:
            raise Skipped(f"The borrow {some(others)} has the first claim to what can be lent.")
        if (duration := min(duration, terms.max_duration)) < _SHORTEST:
            raise Skipped(f"The drill needs a loan of {format_duration(_SHORTEST)}, which is past maxDuration.")
        self.namespace = max(there, key=lambda namespace: namespace in view.cluster.pools.training)
        self.grace = min(_GRACE, int(terms.reclaim_within.total_seconds()))
        gpus = self._one_node(duration)
        self._check_rights()
        self.requester = self._person("requester", self.namespace, "create", kinds.BORROW.plural)
        self.approver = self._person("approver", None, "approve", kinds.RESERVATION.plural)
        name, asked = self.resources.name("borrow"), {"gpus": gpus, "duration": duration, "start_within": _LONGEST}
        self.borrow = borrows.ask(
            self.requester, self.namespace, name, scenario.name, _REASON, asked, self.resources.labels
        )
        self.await_phase(Phase.PENDING)

    def self_approval(self) -> Check:
        claim = "The requester cannot approve"
        try:
            borrows.decide(self.requester, self.borrow, "Approved", "", dry_run=True)
        except ApiError as error:
            return judged(refusing_policy(error.__cause__) is not None, claim, str(error))
        return judged(False, claim, "the API server accepted the requester's own approval")

    def approve(self) -> Check:
        borrows.decide(self.approver, self.borrow, "Approved", _REASON)
        status = self.await_phase(Phase.ACTIVE).status
        spare = self.scenario.view.spares.intersection(status.nodes)
        lent = f"{count(status.gpus or 0, 'GPU')} on {some(status.nodes)}" + ", which is the spare" * bool(spare)
        length = format_duration(self.borrow.spec.duration)
        return judged(not spare, "A second person approves", f"{self.namespace} has {lent} for {length}")

    def pod(self) -> Json:
        """A borrowing pod. Without mutating policies it also has the lines that `bulkhead borrow` prints."""
        spec, labelled = self.borrow.spec, self.scenario.view.snapshot.mutation is not None
        lines = joining.to_loan(spec.reservation, self.borrow.loan, grace=self.grace, deadline=spec.duration.seconds)
        fields: Json = {"terminationGracePeriodSeconds": self.grace} if labelled else lines
        pod = self.scenario.pod("borrower", self.namespace, spec.gpus, fields)
        pod["metadata"]["labels"] = {names.BORROW: self.borrow.name} if labelled else {}
        return pod

    def run_pod(self) -> str:
        [pod] = self.scenario.start([self.pod()])
        if elsewhere := self.scenario.nodes_of([pod]).difference(self.borrow.status.nodes):
            raise Failed(f"The borrowing pod landed on {some(elsewhere)}, which is not lent.")
        return pod

    def has_stopped(self, name: str) -> bool:
        """An ended pod holds no GPU. Its kubelet removes it a moment later, or never if its deadline ended it."""
        pod = self.scenario.client.find(kinds.POD, name, self.namespace)
        return pod is None or pods.has_ended(pod)

    def await_phase(self, phase: Phase, extra: timedelta = timedelta()) -> BreakGlassBorrow:
        def reached() -> bool:
            self.borrow = borrows.refresh(self.scenario.client, self.borrow)
            status = self.borrow.status
            if status.phase is Phase.FINISHED and phase is not Phase.FINISHED:
                raise Failed(f"The borrow ended before it was {phase}. {verdict(status)}")
            return status.phase is phase and bool(status.conditions)

        self.resources.until(
            reached, lambda: f"the borrow was not {phase}. {verdict(self.borrow.status)}", extra.total_seconds()
        )
        return self.borrow

    def _one_node(self, duration: timedelta) -> int:
        """The GPUs of the smallest loan, if the planner would grant one now."""
        now = datetime.now(UTC)
        asked = {"gpus": 1, "duration": duration, "reason": _REASON, "checkpointable": True, "requested_by": "drill"}
        trial = BreakGlassBorrow(
            metadata=Metadata(name="trial", namespace=self.namespace, uid="trial", creation_timestamp=now),
            spec=BorrowSpec.model_validate({"reservation": self.scenario.name} | asked),
        )
        status = if_approved(self.scenario.view.snapshot, trial, now)
        if not status.gpus or not status.expires_at:
            raise Skipped(f"Nothing can be lent now. {verdict(status)}")
        if status.expires_at - now < min(duration, 3 * _SHORTEST) - MARGIN:
            raise Skipped("The lending window is about to close.")
        return status.gpus

    def _check_rights(self) -> None:
        client, rbac = self.scenario.client, kinds.ROLE.group
        needed = [
            ("impersonate", "users", ""),
            ("bind", kinds.CLUSTER_ROLE.plural, rbac),
            ("delete", kinds.BORROW.plural, names.GROUP),
        ]
        for kind in (kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING):
            needed += [(verb, kind.plural, rbac) for verb in ("create", "list", "delete")]
        if lacking := next((right for right in needed if not allows(client, *right)), None):
            raise Skipped(f"It takes two people, whom the drill cannot play: you may not {lacking[0]} {lacking[1]}.")

    def _person(self, role: str, namespace: str | None, verb: str, resource: str) -> Client:
        name, group = self.resources.name(role), kinds.ROLE.group
        self.resources.create(
            {
                "apiVersion": kinds.ROLE.api_version,
                "kind": (kinds.ROLE_BINDING if namespace else kinds.CLUSTER_ROLE_BINDING).name,
                "metadata": {"name": name, "namespace": namespace},
                "roleRef": {"apiGroup": group, "kind": kinds.CLUSTER_ROLE.name, "name": f"bulkhead-{role}"},
                "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
            }
        )
        person = self.scenario.client.acting_as(name)
        self.resources.until(
            lambda: allows(person, verb, resource, names.GROUP, namespace),
            lambda: f"the ClusterRole bulkhead-{role} did not give the verb {verb}.",
        )
        return person


def _refused(claim: str, scenario: Scenario, pod: Json) -> Check:
    try:
        name = scenario.resources.create(pod)
    except ApiError as error:
        policy = refusing_policy(error)
        if policy or "exceeded quota: bulkhead-" in str(error):
            return judged(True, claim, f"by {policy or 'the quota of the ended loan'}")
        raise
    return judged(False, claim, f"the pod {name} was admitted")
