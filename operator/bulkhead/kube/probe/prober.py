"""Finds out, by dry runs, which admission policies and loans the API server enforces.

A policy has no status that says that it is loaded. So each one answers a probe pod with its revision. The prober asks
from the time that a policy is written until it gets the expected answer, for a pod with no GPU and for each sample.
At rest it repeats only the groups that patch, every few minutes: an upgrade of Kubernetes can break an unchanged patch.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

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
_RECHECK_INTERVAL = 300.0
_CONFIGS_KEPT = 32


class PolicyProber:
    """Keeps `observed`, which tells the planner what admission has been seen to enforce."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.observed = ObservedPolicies()
        self.next_probe: float | None = None
        """When `probe` should next be called, by the monotonic clock. None before the first plan."""
        self._groups: dict[str, admission.Policies] = {}
        """The latest plan's policies, by the name of the one that answers."""
        self._unseen: set[str] = set()
        self._configs: dict[tuple[str, str | None], AdmissionConfig] = {}
        """By policy and answer, the recent admission config that the policy was rendered from."""
        self._seen: dict[str, AdmissionConfig | None] = {}
        self._answer: tuple[str | None, bool] | None = None
        """The present answer of the policies for pods, and whether their samples were patched."""
        self._answered_at: datetime | None = None
        """Since when the policies for pods have given that answer."""
        self._opening: list[Loan] = []
        self._namespaces: list[str] = []
        self._since = 0.0
        self._recheck_at = time.monotonic() + _RECHECK_INTERVAL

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
        expected = {(name, group.answer) for name, group in groups.items()}
        rewritten = {name for name, group in groups.items() if any(obj in unwritten for obj in group.objects)}
        changed = rewritten | {
            name for name, _ in expected - {(name, old.answer) for name, old in self._groups.items()}
        }
        self._groups = groups
        self._unseen |= changed
        # Some changes of the config change no policy, such as `replaceAfter` on a server with no mutation.
        seen_before = self._seen
        self._seen = seen_before | dict.fromkeys(groups.keys() - self._unseen, plan.admission)
        older = [(key, config) for key, config in self._configs.items() if key not in expected]
        self._configs = dict(older[-_CONFIGS_KEPT:]) | dict.fromkeys(expected, plan.admission)
        counted = (quota for quota in plan.quotas if quota.name == names.BORROWED_CLASS)
        lagging = {quota.namespace for quota in counted if snapshot.counted.get(quota.key) != quota.hard}
        opening = {borrow.loan for borrow in snapshot.borrows if _is_opening(borrow)} - self.observed.admitted
        self._opening = [
            loan for loan in plan.admission.namespace_loans if loan.id in opening and loan.namespace not in lagging
        ]
        if not waiting:
            self._since = time.monotonic()
        if changed:
            members = [namespace for pool in plan.admission.pools for namespace in pool.namespaces]
            order = dict.fromkeys((*self._namespaces[:1], "default", *members, *sorted(snapshot.namespaces)))
            self._namespaces = [name for name in order if name in snapshot.namespaces and name not in snapshot.exempt]
        if changed or self._seen != seen_before or (self.waiting and not waiting):
            self.next_probe = time.monotonic()

    def probe(self) -> bool:
        """Send the dry runs for whatever is awaited. True if the answers call for a reconcile."""
        before, unseen = self.observed, set(self._unseen)
        if not self.waiting and time.monotonic() >= self._recheck_at:
            self._unseen, self._since = (
                {name for name, group in self._groups.items() if group.samples},
                time.monotonic(),
            )
            self._recheck_at = self._since + _RECHECK_INTERVAL
        problem = self._probe_policies()
        overdue = bool(self._unseen) and not self.expecting
        pools, loans = self._seen.get(policy.PODS), self._seen.get(policy.LOANS)
        config = None
        if pools and loans and not (overdue and policy.NODES in self._unseen):
            config = replace(pools, loans=self._loans_in_force(loans), mutation=loans.mutation and pools.mutation)
        opened = [] if self._unseen else [loan for loan in self._opening if probes.admits(self._client, loan)]
        self._opening = [loan for loan in self._opening if loan not in opened]
        admitted = (name for name in (*before.admitted, *(loan.id for loan in opened)) if config and config.lends(name))
        self.observed = replace(
            before,
            admission=config,
            problem=problem if overdue else "",
            admitted=frozenset(admitted),
            since=self._answered_at,
        )
        now = time.monotonic()
        pause = _FAST_INTERVAL if now < self._since + PATIENCE else _SLOW_INTERVAL
        self.next_probe = now + pause if self.waiting else self._recheck_at
        return self.observed != before or bool(unseen and not self._unseen)

    def _loans_in_force(self, seen: AdmissionConfig) -> tuple[Loan, ...]:
        """A loan to a burst pool is in force only with the nodes to which the policy for nodes admits Bindings."""
        nodes = self._seen.get(policy.NODES)
        bindable = {loan.id: loan for loan in nodes.loans} if nodes else {}
        return tuple(filter(None, (bindable.get(loan.id) if loan.burst_pool else loan for loan in seen.loans)))

    def _probe_policies(self) -> str:
        """Returns why some policy is not seen in force, for use if one is not."""
        problem = "They do not refuse a dry-run pod. Run `bulkhead doctor`, and read the operator's log."
        for name in sorted(self._unseen):
            if self._groups[name].answer and not self._namespaces:
                return "There is no namespace to try them in."
            try:
                problem = self._probe_policy(name) or problem
            except ApiError as error:
                if not error.transient:
                    self._namespaces.append(self._namespaces.pop(0))
                return _explain(error)
        return problem

    def _probe_policy(self, name: str) -> str:
        """Returns the patch that is missing, if any. Its rules then count as in force without mutation."""
        group, unpatched = self._groups[name], ""
        answer = probes.answer_of(self._client, name, self._namespaces[0]) if group.answer else None
        if answer and answer == group.answer:
            unpatched = probes.missing_patch(self._client, name, self._namespaces[0], group.samples, answer)
        if unpatched:  # The cause may be this namespace's alone, such as its default node selector.
            self._namespaces.append(self._namespaces.pop(0))
        config = self._configs.get((name, answer))
        if (config and not unpatched) or not self.expecting:  # Until then, it may be halfway between two revisions.
            if name == policy.PODS and (answer, not unpatched) != self._answer:
                self._answered_at, self._answer = self._in_force_since(group), (answer, not unpatched)
            self._seen[name] = replace(config, mutation=None) if config and unpatched else config
        if answer == group.answer and not unpatched:
            self._unseen.discard(name)
        return unpatched and f"{unpatched} {probes.MISSING_PATCH_FIX}"

    def _in_force_since(self, group: admission.Policies) -> datetime:
        """Now, but for a new leader's first answer, which has held since soon after the policies were written.

        Waiting pods that are older than this time may be deleted, so a restart must not move it.
        """
        now = datetime.now(UTC)
        if self._answered_at or not group.objects:
            return now
        written = probes.last_written(self._client, group.objects)
        return min(now, written + timedelta(seconds=PATIENCE)) if written else now


def _is_opening(borrow: BreakGlassBorrow) -> bool:
    return borrow.status.phase is Phase.APPROVED and borrow.status.has_loan


def _explain(error: ApiError) -> str:
    if error.transient:
        return "The API server does not answer a dry run."
    return (
        f"Something else refuses the dry-run pods that test them. Let pods with the label {names.PROBE} past it; "
        "`bulkhead doctor` shows the refusal."
    )
