"""Finds out, by dry runs, which admission policies and loans the API server enforces.

A policy has no status that says that it is loaded. So each one answers a probe pod with its revision. The prober asks
from the time that a policy is written until it gets the expected answer, and sends nothing at other times.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.api.names import Json
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.probe import probes
from bulkhead.planner.plan import Plan
from bulkhead.planner.records.admission import AdmissionConfig, Loan
from bulkhead.planner.records.snapshot import ObservedPolicies
from bulkhead.render import admission, policy

PATIENCE = 5.0
"""How long nodes wait for their policies. Those load within a second, unless something is wrong."""
_FAST_INTERVAL, _SLOW_INTERVAL = 0.04, 2.0
_CONFIGS_KEPT = 32


class PolicyProber:
    """Keeps `observed`, which tells the planner what admission has been seen to enforce."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.observed = ObservedPolicies()
        self.next_probe: float | None = None
        """When `probe` should next be called, by the monotonic clock. None while nothing is awaited."""
        self._expected: dict[str, str | None] = {}
        """By policy, the answer that it will give once the latest plan's revision is loaded."""
        self._unseen: set[str] = set()
        self._configs: dict[tuple[str, str | None], AdmissionConfig] = {}
        """By policy and answer, the recent admission config that the policy was rendered from."""
        self._seen: dict[str, AdmissionConfig | None] = {}
        self._answer: str | None = None
        self._answered_at: datetime | None = None
        """When the policies for pods first gave their present answer."""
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
        """Start to wait for a plan's policies and loans. A policy in `unwritten` must be seen again, changed or not."""
        waiting, snapshot = self.waiting, plan.snapshot
        groups = admission.policies(plan.admission, plan.reserved_nodes)
        expected = {name: group.answer for name, group in groups.items()}
        rewritten = {name for name, group in groups.items() if any(each in unwritten for each in group.objects)}
        changed = rewritten | {name for name, answer in expected.items() if answer != self._expected.get(name, "")}
        self._expected = expected
        self._unseen |= changed
        # Some changes of the config change no policy, such as `replaceAfter` on a server with no mutation.
        self._seen |= dict.fromkeys(expected.keys() - self._unseen, plan.admission)
        older = [each for each in self._configs.items() if each[0] not in expected.items()]
        self._configs = dict(older[-_CONFIGS_KEPT:]) | dict.fromkeys(expected.items(), plan.admission)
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
        if self.next_probe is None or changed:
            self.next_probe = time.monotonic()

    def probe(self) -> bool:
        """Send the dry runs for whatever is awaited. True if the answers call for a reconcile."""
        before, unseen = self.observed, set(self._unseen)
        problem = self._probe_policies()
        overdue = bool(self._unseen) and not self.expecting
        pools, loans = self._seen.get(policy.PODS), self._seen.get(policy.LOANS)
        nodes_in_force = not (overdue and policy.NODES in self._unseen)
        config = replace(pools, loans=loans.loans) if pools and loans and nodes_in_force else None
        opened = [] if self._unseen else [each for each in self._opening if probes.admits(self._client, each)]
        self._opening = [each for each in self._opening if each not in opened]
        admitted = (loan for loan in (*before.admitted, *(each.id for each in opened)) if config and config.lends(loan))
        self.observed = replace(
            before,
            admission=config,
            problem=problem if overdue else "",
            admitted=frozenset(admitted),
            since=self._answered_at,
        )
        now = time.monotonic()
        pause = _FAST_INTERVAL if now < self._since + PATIENCE else _SLOW_INTERVAL
        self.next_probe = now + pause if self.waiting else None
        return self.observed != before or bool(unseen and not self._unseen)

    def _probe_policies(self) -> str:
        problem = "They do not refuse a dry-run pod. Run `bulkhead doctor`, and read the operator's log."
        for name in sorted(self._unseen):
            answer = None
            if self._expected[name] is not None:
                if not self._namespaces:
                    return "There is no namespace to try them in."
                try:
                    answer = probes.answer_of(self._client, name, self._namespaces[0])
                except ApiError as error:
                    if not error.transient:
                        self._namespaces.append(self._namespaces.pop(0))
                    return _explain(error)
            if (name, answer) in self._configs or not self.expecting:  # or it is halfway between two revisions
                self._seen[name] = self._configs.get((name, answer))
                if name == policy.PODS and answer != self._answer:
                    self._answer, self._answered_at = answer, datetime.now(UTC)
            if answer == self._expected[name]:
                self._unseen.discard(name)
        return problem


def _is_opening(borrow: BreakGlassBorrow) -> bool:
    return borrow.status.phase is Phase.APPROVED and borrow.status.has_loan


def _explain(error: ApiError) -> str:
    if error.transient:
        return "The API server does not answer a dry run."
    return (
        f"Something else refuses the dry-run pods that test them. Let pods with the label {names.PROBE} past it; "
        "`bulkhead doctor` shows the refusal."
    )
