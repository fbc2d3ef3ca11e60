"""Runs the rendered policies on a request with Google's CEL library, so that the unit tier guards their logic.

It stands in for the API server's admission chain, and knows only what these policies use. That they also compile and
hold on a real API server is the e2e tier's to show.

Like Kubernetes 1.37, it cannot apply a patch whose value holds a struct, list or map that was read from the pod.
"""

import copy
import json
import re
from dataclasses import dataclass, field
from functools import cache

from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_optional

from bulkhead.kube.parse.quantities import amount
from bulkhead.render import admission

_QUANTITY = cel.Overload("quantity", cel.Type.DOUBLE, [cel.Type.STRING], impl=lambda text: amount("cpu", text) / 1000)
_TOTAL = cel.Overload("total", cel.Type.DOUBLE, [cel.Type.LIST], is_member=True, impl=lambda items: float(sum(items)))
_ENV = cel.NewEnv(
    variables=dict.fromkeys(("object", "oldObject", "request", "variables", "drainsNodes", "isOperator"), cel.Type.DYN),
    extensions=[ext_optional.ExtOptional(), ext_lists.ExtLists()],
    functions=[cel.FunctionDecl("quantity", [_QUANTITY]), cel.FunctionDecl("total", [_TOTAL])],
)
STEP = r"JSONPatch\{op: ('\w+'), path:"
_MARK = "read from the pod"
# What only Kubernetes' CEL has becomes plain CEL.
_REWRITES = (
    (r"(variables\.\w+)\.transformList\(index, unused, index\)", r"lists.range(size(\1))"),
    (r"authorizer\.group\(''\)\.resource\('nodes'\)\.check\(verb\)\.allowed\(\)", "drainsNodes"),
    (r"authorizer\.group\('bulkhead\.dev'\)[\w.(')]+?\.allowed\(\)", "isOperator"),
    (r"([\w.()]+gpus)\.sum\(\)", r"(\1[0] + \1[?1].orValue(0))"),
    (r"\.asApproximateFloat\(\)\)\.sum\(\)", ").total()"),
    (r"\.asApproximateFloat\(\)", ""),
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
        self.applied = set()
        """The steps of the patches that have been applied, each as its policy and its place in the expression."""
        self.policies = [
            obj["spec"] | bindings[obj["metadata"]["name"]] for obj in objects if obj["kind"].endswith("Policy")
        ]

    def admit(
        self,
        obj,
        old=None,
        *,
        operation=None,
        resource="pods",
        options=None,
        drains_nodes=False,
        is_operator=False,
        user="alice",
    ):
        known = obj or old
        request = {
            "operation": operation or ("UPDATE" if old else "CREATE"),
            "namespace": known["metadata"]["namespace"],
            "kind": {"kind": known["kind"]},
            "options": options or {},
            "userInfo": {"username": user},
        }
        answer = Answer(copy.deepcopy(obj))
        spec = (answer.pod or {}).get("spec", {})
        for resources in (each["resources"] for each in (*spec.get("containers", ()), *spec.get("initContainers", ()))):
            if "limits" in resources:  # as the API server's defaulting does
                resources["requests"] = resources["limits"] | resources.get("requests", {})
        given = {
            "object": answer.pod,
            "oldObject": old,
            "request": request,
            "drainsNodes": drains_nodes,
            "isOperator": is_operator,
        }
        for policy in sorted(self.policies, key=lambda each: "validations" in each):
            if not _matches(policy, given, resource):
                continue
            evaluate = _Evaluation(policy, given)
            for mutation in policy.get("mutations", ()):
                expression = mutation["jsonPatch"]["expression"]
                for step in _Evaluation(policy, given | {"object": _marked(answer.pod)})(expression):
                    assert _MARK not in json.dumps(step), f"1.37 cannot serialise the value for {step['path']}"
                    self.applied.add((policy["policyName"], step["at"]))
                for step in evaluate(expression):
                    _apply(answer.pod, **step)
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
    if re.search(STEP, expression):
        expression = re.sub(STEP, lambda step: f"{{'at': {step.start()}, 'op': {step[1]}, 'path':", expression)
        expression = expression.replace(", value: ", ", 'value': ")
    for pattern, replacement in _REWRITES:
        expression = re.sub(pattern, replacement, expression)
    return _ENV.compile(expression)


def _marked(value):
    """The pod with a mark in each struct, map and list of strings, which shows wherever one is copied whole.

    A list of strings becomes a map with those keys, which `in`, `size` and the macros read alike.
    """
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()} | {_MARK: "0"}
    if isinstance(value, list):
        return dict.fromkeys(value, _MARK) if value and isinstance(value[0], str) else list(map(_marked, value))
    return value


def _without_empty_lists(value):
    """As the API server stores a value."""
    if isinstance(value, dict):
        return {key: _without_empty_lists(item) for key, item in value.items() if item != []}
    return list(map(_without_empty_lists, value)) if isinstance(value, list) else value


def _apply(pod, op, path, at, value=None):
    obj, value = pod, _without_empty_lists(value)
    *parents, last = (part.replace("~1", "/") for part in path.split("/")[1:])
    for parent in parents:
        obj = obj[int(parent) if isinstance(obj, list) else parent]
    if op == "remove":
        del obj[int(last) if isinstance(obj, list) else last]
        if obj == {}:  # The API server stores no empty map.
            _apply(pod, op, path.rpartition("/")[0], at)
    elif isinstance(obj, list):
        assert last == "-" or int(last) <= len(obj), path
        obj.insert(len(obj) if last == "-" else int(last), value)
    else:
        obj[last] = value
