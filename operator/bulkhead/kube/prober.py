"""Gathers the planner's evidence. It probes from when a policy is written until it is seen in force, and no longer."""

import time
from collections.abc import Sequence
from dataclasses import replace

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.api.names import Json
from bulkhead.kube import probes
from bulkhead.kube.client import ApiError, Client
from bulkhead.planner.admission import AdmissionConfig, Loan
from bulkhead.planner.plan import Plan
from bulkhead.planner.snapshot import ObservedPolicies
from bulkhead.render import admission, policy

PATIENCE = 5.0
"""How long nodes wait for their policies. Those load within a second, unless something is wrong."""
_OFTEN, _SELDOM = 0.04, 2.0
_REMEMBERED = 32


class PolicyProber:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.observed = ObservedPolicies()
        self.next_look: float | None = None
        """By the monotonic clock."""
        self._wanted: dict[str, str | None] = {}
        """Each policy's answer, once it is as the last plan wants it."""
        self._unseen: set[str] = set()
        self._meanings: dict[tuple[str, str | None], AdmissionConfig] = {}
        """The recent guards, by the policy and the answer that show their part to be in force."""
        self._seen: dict[str, AdmissionConfig | None] = {}
        self._opening: list[Loan] = []
        self._namespaces: list[str] = []
        self._since = 0.0

    @property
    def waiting(self) -> bool:
        """Whether some policy or loan has yet to be seen in force."""
        return bool(self._unseen or self._opening)

    @property
    def expecting(self) -> bool:
        """Whether a policy should be in force any moment now."""
        return bool(self._unseen) and time.monotonic() < self._since + PATIENCE

    def expect(self, plan: Plan, unwritten: Sequence[Json] = ()) -> None:
        """Look out for a plan's policies and loans. One that has to be written again has to be seen again."""
        waiting, snapshot = self.waiting, plan.snapshot
        groups = admission.policies(plan.admission, plan.reserved_nodes)
        wanted = {name: group.answer for name, group in groups.items()}
        doubted = {name for name, group in groups.items() if any(each in unwritten for each in group.objects)}
        changed = doubted | {name for name, answer in wanted.items() if answer != self._wanted.get(name, "")}
        self._wanted = wanted
        self._unseen |= changed
        older = [each for each in self._meanings.items() if each[0] not in wanted.items()]
        self._meanings = dict(older[-_REMEMBERED:]) | dict.fromkeys(wanted.items(), plan.admission)
        counted = (each for each in plan.quotas if each.name == names.BORROWED_CLASS)
        lagging = {each.namespace for each in counted if snapshot.counted.get(each.key) != each.hard}
        opening = {each.loan for each in snapshot.borrows if _is_opening(each)} - self.observed.admitted
        self._opening = [each for each in plan.admission.loans if each.id in opening and each.namespace not in lagging]
        if not waiting:
            self._since = time.monotonic()
        if changed:
            members = [each for pool in plan.admission.pools for each in pool.namespaces]
            order = dict.fromkeys((*self._namespaces[:1], "default", *members, *sorted(snapshot.namespaces)))
            self._namespaces = [each for each in order if each in snapshot.namespaces and each not in snapshot.exempt]
        if self.next_look is None or changed:
            self.next_look = time.monotonic()

    def look(self) -> bool:
        """Probe for what is awaited. True if there is news for a pass."""
        before, unseen = self.observed, set(self._unseen)
        problem = self._probe_policies()
        overdue = bool(self._unseen) and not self.expecting
        pools, loans = self._seen.get(policy.PODS), self._seen.get(policy.LOANS)
        whole = not (overdue and policy.NODES in self._unseen)
        guards = replace(pools, loans=loans.loans) if pools and loans and whole else None
        opened = [] if self._unseen else [each for each in self._opening if probes.admits(self._client, each)]
        self._opening = [each for each in self._opening if each not in opened]
        admitted = (loan for loan in (*before.admitted, *(each.id for each in opened)) if guards and guards.lends(loan))
        self.observed = replace(
            before, admission=guards, problem=problem if overdue else "", admitted=frozenset(admitted)
        )
        now = time.monotonic()
        pause = _OFTEN if now < self._since + PATIENCE else _SELDOM
        self.next_look = now + pause if self.waiting else None
        return self.observed != before or bool(unseen and not self._unseen)

    def _probe_policies(self) -> str:
        problem = "They do not refuse a dry-run pod. Run `bulkhead doctor`, and read the operator's log."
        for name in sorted(self._unseen):
            answer = None
            if self._wanted[name] is not None:
                if not self._namespaces:
                    return "There is no namespace to try them in."
                try:
                    answer = probes.answer_of(self._client, name, self._namespaces[0])
                except ApiError as error:
                    if not error.transient:
                        self._namespaces.append(self._namespaces.pop(0))
                    return _obstacle(error)
            if (name, answer) in self._meanings or not self.expecting:  # or it is halfway between two revisions
                self._seen[name] = self._meanings.get((name, answer))
            if answer == self._wanted[name]:
                self._unseen.discard(name)
        return problem


def _is_opening(borrow: BreakGlassBorrow) -> bool:
    return borrow.status.phase is Phase.APPROVED and borrow.status.holds_nodes


def _obstacle(error: ApiError) -> str:
    if error.transient:
        return "The API server does not answer a dry run."
    return (
        f"Something else refuses the dry-run pods that test them. Let pods with the label {names.PROBE} past it; "
        "`bulkhead doctor` shows the refusal."
    )
