"""Runs the rendered policies on a request with Google's CEL library, so that the unit tier guards their logic.

It stands in for the API server's admission chain, and knows only what these policies use. That they also compile and
hold on a real API server is the e2e tier's to show.
"""

import copy
import re
from dataclasses import dataclass, field
from functools import cache

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional

from bulkhead.render import admission

_ENV = cel.NewEnv(
    variables=dict.fromkeys(("object", "oldObject", "request", "variables", "drainsNodes"), cel.Type.DYN),
    extensions=[ext_optional.ExtOptional()],
)
# Two types and a function that only Kubernetes has become plain CEL.
_REWRITES = (
    (r"JSONPatch\{op: 'add', path: ('[^']*'), value:", r"{'path': \1, 'value':"),
    (r"authorizer\.group\(''\)\.resource\('nodes'\)\.check\(verb\)\.allowed\(\)", "drainsNodes"),
    (r"([\w.()]+gpus)\.sum\(\)", r"(\1[0] + \1[?1].orValue(0))"),
)


@dataclass
class Answer:
    pod: dict
    refusals: list = field(default_factory=list)
    warnings: list = field(default_factory=list)


class ApiServer:
    def __init__(self, config, nodes):
        objects = [obj for group in admission.policies(config, nodes).values() for obj in group.objects]
        bindings = {obj["spec"]["policyName"]: obj["spec"] for obj in objects if obj["kind"].endswith("Binding")}
        self.policies = [
            obj["spec"] | bindings[obj["metadata"]["name"]] for obj in objects if obj["kind"].endswith("Policy")
        ]

    def admit(self, obj, old=None, *, operation=None, resource="pods", options=None, drains_nodes=False):
        known = obj or old
        request = {
            "operation": operation or ("UPDATE" if old else "CREATE"),
            "namespace": known["metadata"]["namespace"],
            "kind": {"kind": known["kind"]},
            "options": options or {},
        }
        answer = Answer(copy.deepcopy(obj))
        spec = (answer.pod or {}).get("spec", {})
        for resources in (each["resources"] for each in (*spec.get("containers", ()), *spec.get("initContainers", ()))):
            if "limits" in resources:  # as the API server's defaulting does
                resources["requests"] = resources["limits"] | resources.get("requests", {})
        given = {"object": answer.pod, "oldObject": old, "request": request, "drainsNodes": drains_nodes}
        for policy in sorted(self.policies, key=lambda each: "validations" in each):
            if not _matches(policy, given, resource):
                continue
            evaluate = _Evaluation(policy, given)
            for mutation in policy.get("mutations", ()):
                for step in evaluate(mutation["jsonPatch"]["expression"]):
                    _add(answer.pod, **step)
            for each in policy.get("validations", ()):
                if not evaluate(each["expression"]):
                    said = answer.refusals if policy["validationActions"] == ["Deny"] else answer.warnings
                    said.append(evaluate(each["messageExpression"]))
        return answer


class _Evaluation:
    """One policy's expressions on one request. A variable that fails is left out, and fails whatever reads it."""

    def __init__(self, policy, given):
        self.data = given | {"variables": {}}
        for each in policy.get("variables", ()):
            value = _compiled(each["expression"]).eval(data=self.data)
            if value.type() != cel.Type.ERROR:
                self.data["variables"][each["name"]] = value.plain_value()

    def __call__(self, expression):
        value = _compiled(expression).eval(data=self.data)
        assert value.type() != cel.Type.ERROR, f"{value.plain_value()} in {expression}"
        return value.plain_value()


def _matches(policy, given, resource):
    constraints, request = policy["matchConstraints"], given["request"]
    [exempt] = constraints["namespaceSelector"]["matchExpressions"]
    labels = (given["object"] or given["oldObject"])["metadata"].get("labels", {})
    rules = constraints["resourceRules"]
    return (
        request["namespace"] not in exempt["values"]
        and any(resource in rule["resources"] and request["operation"] in rule["operations"] for rule in rules)
        and constraints["objectSelector"].get("matchLabels", {}).items() <= labels.items()
        and all(_Evaluation({}, given)(each["expression"]) for each in policy.get("matchConditions", ()))
    )


@cache
def _compiled(expression):
    for pattern, replacement in _REWRITES:
        expression = re.sub(pattern, replacement, expression)
    return _ENV.compile(expression)


def _add(obj, path, value):
    *parents, last = (part.replace("~1", "/") for part in path.split("/")[1:])
    for parent in parents:
        obj = obj[parent]
    obj[last] = value
