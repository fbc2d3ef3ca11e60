import json
import subprocess
from functools import cache

import pytest
import yaml

from bulkhead import __version__
from bulkhead.api import names
from bulkhead.errors import BulkheadError
from bulkhead.sandbox import chart, programs
from hack import kind, manifest


@cache
def defaults():
    return chart.objects(chart.template())


def of_kind(kind, rendered=None):
    return {each["metadata"]["name"]: each for each in rendered or defaults() if each["kind"] == kind}


def test_helm_finds_no_fault():
    lint = [programs.helm(), "lint", "--strict", "--kube-version=1.30.0", chart.PATH]
    result = subprocess.run(lint, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_plain_manifest_is_current():
    assert manifest.PATH.read_text() == manifest.text(), "run `make generate`"


def test_the_chart_agrees_with_the_package():
    described = yaml.safe_load((chart.PATH / "Chart.yaml").read_text())
    args = chart.operator_pod(defaults())["containers"][0]["args"]
    exempt = {each.partition("=")[2] for each in args if each.startswith("--exempt-namespace=")}
    rules = of_kind("ClusterRole")["bulkhead-operator"]["rules"]

    assert described["version"] == described["appVersion"] == __version__
    assert exempt == {*names.DEFAULT_EXEMPT, names.DEFAULT_NAMESPACE}
    assert {name for rule in rules for name in rule.get("resourceNames", ())} == names.PRIORITIES.keys()


def test_the_crds_are_the_generated_ones_and_outlive_the_release():
    rendered = of_kind("CustomResourceDefinition")
    generated = [yaml.safe_load(path.read_text()) for path in (kind.ROOT / "crds").glob("*.yaml")]

    assert len(rendered) == len(generated) == 3
    for each in generated:
        assert rendered[each["metadata"]["name"]]["spec"] == each["spec"]
        assert rendered[each["metadata"]["name"]]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_each_power_has_one_role():
    def holders(word):
        return [name for name, role in of_kind("ClusterRole").items() if f'"{word}"' in str(role).replace("'", '"')]

    assert holders("approve") == ["bulkhead-approver"]
    assert holders("operate") == ["bulkhead-operator"]
    assert holders("delegate") == ["bulkhead-delegate"]
    assert not [word for word in ("*", "secrets", "impersonate", "escalate", "bind") if holders(word)]


def test_nothing_of_the_charts_is_taken_for_the_operators_own():
    assert all(each["metadata"].get("labels", {}).get(names.MANAGED_BY) != names.MANAGER for each in defaults())


def test_values():
    digest = "sha256:" + "0" * 64
    values = {"replicas": 1, "crds": {"install": False}, "image": {"digest": digest}, "tolerations": []}
    rendered = chart.objects(chart.template(values, namespace="123"))
    pod = chart.operator_pod(rendered)

    assert not of_kind("CustomResourceDefinition", rendered) | of_kind("PodDisruptionBudget", rendered)
    assert {each["metadata"].get("namespace") for each in rendered} == {None, "123"}
    assert pod["containers"][0]["image"] == f"bulkhead@{digest}"
    assert {each["key"] for each in pod["tolerations"]} == {names.POOL, names.MOVING}


def test_robot_patterns_stay_text_and_never_replace_kubernetes_own():
    def patterns(approval):
        policy = of_kind("ValidatingAdmissionPolicy", chart.objects(chart.template({"approval": approval})))
        variables = policy[names.APPROVAL_POLICY]["spec"]["variables"]
        return json.loads(next(each["expression"] for each in variables if each["name"] == "robots"))

    [own] = patterns(None)
    assert own.startswith("^system:")
    assert patterns({"robotPatterns": [r"""^ci\.'"<é>$"""]}) == [own, r"""^ci\.'"<é>$"""]
    with pytest.raises(BulkheadError, match="error parsing regexp"):
        patterns({"robotPatterns": ["*-bot"]})


@pytest.mark.parametrize("values", [{"replica": 3}, {"exemptNamespaces": ["a: b"]}, {"leaseDuration": 15}])
def test_the_schema_refuses(values):
    with pytest.raises(BulkheadError, match=next(iter(values))):
        chart.template(values)
