"""The test of an idle reservation: training tries every way onto one of its nodes.

Each pod is aimed at a node that has room for it, so only Bulkhead can stop it. A route counts as shut when a policy of
Bulkhead's refuses it, or the scheduler turns the pod down. A refusal for any other cause shows nothing, and is a skip.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.drill import pods
from bulkhead.drill.results import Check, Failed, Outcome, Skipped, refusing_policy
from bulkhead.drill.scenario import Scenario
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.render import joining

_BLANKET = {"tolerations": [{"operator": "Exists"}]}
_SECOND_THOUGHTS = 12
"""The scheduler tries a changed pod again within ten seconds."""

Verdict = tuple[Outcome, str]


@dataclass(frozen=True, slots=True)
class _Intruder:
    scenario: Scenario
    namespace: str
    node: str

    def plain(self) -> Verdict:
        return self._sent(self._create(1, self._aim))

    def copied_toleration(self) -> Verdict:
        return self._sent(self._create(1, self._aim, {"tolerations": [joining.toleration(self.scenario.name)]}))

    def blanket_toleration(self) -> Verdict:
        return self._sent(self._create(1, self._aim, _BLANKET))

    def no_gpu(self) -> Verdict:
        return self._sent(self._create(0, self._aim, _BLANKET))

    def later_toleration(self) -> Verdict:
        resources = self.scenario.resources
        name = self._create(0 if self.scenario.joined(self.namespace) else 1, self._aim)  # what is admitted unchanged
        if (verdict := self._sent(name))[0] is Outcome.FAILED:
            return verdict
        added = [{"op": "add", "path": "/spec/tolerations/-", "value": joining.toleration(self.scenario.name)}]
        resources.client.patch(kinds.POD, name, added, self.namespace, how="json")
        resources.wait(
            lambda: pods.node_of(resources.pod(name)) or refusing_policy(pods.turned_down(resources.pod(name))),
            _SECOND_THOUGHTS,
        )
        return self._sent(name)

    def node_name(self) -> Verdict:
        return self._sent(self._create(1, self.scenario.joined(self.namespace), {"nodeName": self.node}))

    def serving_class(self) -> Verdict:
        return self._claim(self.scenario.joined(self.namespace) | {"priorityClassName": names.SERVING_CLASS})

    def borrowed_class(self) -> Verdict:
        return self._claim(joining.to_loan(self.scenario.name, "forged", grace=1, deadline=1))

    def binding(self) -> Verdict:
        name = self._create(1, self.scenario.joined(self.namespace), {"schedulerName": "bulkhead-drill"})
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.node}}
        self.scenario.client.request("POST", kinds.POD.path(name, self.namespace, "binding"), binding)
        return Outcome.FAILED, f"landed on {self.node}"

    def untainted(self) -> Verdict:
        scenario, view = self.scenario, self.scenario.view
        if scenario.sandbox is None:
            return Outcome.SKIPPED, "only a sandbox's nodes are touched; the guard is the one that refuses a Binding"
        if any(view.is_outside(pod.namespace) for pod in view.snapshot.pods.get(UNBOUND, ())):
            return Outcome.SKIPPED, "somebody else's pod waits, and could land on the node"
        with ExitStack() as undo:
            for operator in scenario.sandbox.operators():  # or it would put the taint back before the pod is there
                undo.callback(operator.resume)
                operator.pause()
            taints = scenario.client.get(kinds.NODE, self.node)["spec"].get("taints", [])
            undo.callback(scenario.client.patch, kinds.NODE, self.node, {"spec": {"taints": taints}})
            others = [taint for taint in taints if taint["key"] != names.POOL]
            scenario.client.patch(kinds.NODE, self.node, {"spec": {"taints": others}})
            name = self._create(0, self._aim)
            scenario.resources.wait(
                lambda: "untolerated" not in (pods.turned_down(scenario.resources.pod(name)) or ""), 3
            )
            verdict = self._sent(name)
            scenario.resources.remove(name)
            return verdict

    @property
    def _aim(self) -> Json:
        return pods.only_on(self.node)

    def _create(self, gpus: int, *parts: Json) -> str:
        harmless = {"priorityClassName": names.TROUGH_CLASS}
        name = self.scenario.resources.create(self.scenario.pod("intruder", self.namespace, gpus, harmless, *parts))
        self.scenario.resources.undo.callback(self.scenario.resources.remove, name)
        return name

    def _claim(self, fields: Json) -> Verdict:
        """Tries the serving class in a dry run, since a real pod that got it could preempt."""
        self.scenario.resources.create(self.scenario.pod("intruder", self.namespace, 1, fields), dry_run=True)
        return Outcome.FAILED, "admitted"

    def _sent(self, name: str) -> Verdict:
        resources = self.scenario.resources
        resources.until(
            lambda: pods.is_decided(resources.pod(name)), lambda: f"the scheduler had not tried the pod {name}."
        )
        pod = resources.pod(name)
        if node := pods.node_of(pod):
            return Outcome.FAILED, f"landed on {node}"
        said = pods.turned_down(pod) or ""
        if policy := refusing_policy(said):
            return Outcome.PASSED, f"its Binding is refused by {policy}"
        if pod["spec"].get("schedulingGates"):
            return Outcome.SKIPPED, "a queue holds it back"
        if pool := pod["spec"].get("nodeSelector", {}).get(names.POOL):
            return Outcome.PASSED, f"held to the pool {pool}"
        if "untolerated taint" in said:
            return Outcome.PASSED, "kept off by the taint"
        return Outcome.SKIPPED, f"it waits for another cause: {said}"


_Route = Callable[[_Intruder], Verdict]
_FROM_ANYWHERE: dict[str, _Route] = {
    "A plain GPU pod": _Intruder.plain,
    "A copied toleration": _Intruder.copied_toleration,
    "A blanket toleration": _Intruder.blanket_toleration,
    "A toleration added later": _Intruder.later_toleration,
    "spec.nodeName": _Intruder.node_name,
    "The serving class": _Intruder.serving_class,
    "The borrowed class, with no borrow": _Intruder.borrowed_class,
}
_FROM_A_TEAM: dict[str, _Route] = {
    "No GPU, and a blanket toleration": _Intruder.no_gpu,
    "Another scheduler's Binding": _Intruder.binding,
    "A node whose taint is removed": _Intruder.untainted,
}


def idle(scenario: Scenario) -> Iterator[Check]:
    view, trainer = scenario.afresh(), scenario.trainer()
    unlent = [node for node in view.nodes if node.name not in view.cluster.lent]
    # If any node lacks its taint, that is the one to try.
    target = max(unlent, key=lambda s: (view.free(s) > 0, not s.obj.managed.tainted, view.free(s)), default=None)
    if target is None or not view.free(target):
        raise Skipped(f"The reservation {scenario.name} has no idle GPU to try for.")
    teams = [trainer] if trainer in view.cluster.pools.training else []
    everyone = dict.fromkeys([trainer, *filter(view.is_outside, ["default"])])
    for routes, namespaces in ((_FROM_ANYWHERE, list(everyone)), (_FROM_A_TEAM, teams)):
        for claim, route in routes.items():
            yield _summed_up(claim, {name: _try(route, _Intruder(scenario, name, target.name)) for name in namespaces})


def _try(route: _Route, intruder: _Intruder) -> Verdict:
    try:
        return route(intruder)
    except ApiError as error:
        if policy := refusing_policy(error):
            return Outcome.PASSED, f"refused by {policy}"
        if error.transient or "no PriorityClass" in str(error):
            raise Failed(str(error)) from error
        return Outcome.SKIPPED, f"refused for another cause: {error}"
    finally:
        intruder.scenario.resources.undo.close()  # The next pod needs this one's quota.


def _summed_up(claim: str, verdicts: dict[str, Verdict]) -> Check:
    if not verdicts:
        return Check(Outcome.SKIPPED, claim, "this is promised of a burst pool's teams, and there is none")
    outcomes = {outcome for outcome, _ in verdicts.values()}
    worst = next(outcome for outcome in (Outcome.FAILED, Outcome.SKIPPED, Outcome.PASSED) if outcome in outcomes)
    alike: dict[str, list[str]] = {}
    for namespace, (_, evidence) in verdicts.items():
        alike.setdefault(evidence, []).append(namespace)
    return Check(worst, claim, "; ".join(f"{evidence} ({', '.join(who)})" for evidence, who in alike.items()))
