"""The alerts, their runbook and the chart's monitoring objects. No cluster is needed."""

import json
import re
from pathlib import Path

import yaml

from bulkhead.sandbox import chart
from e2e.prometheus import promtool

ROOT = Path(__file__).parents[1]
CASES = ROOT / "e2e" / "alerts.test.yaml"
RULES = yaml.safe_load((chart.PATH / "files" / "alerts.yaml").read_text())["groups"][0]["rules"]
NAMES = [rule["alert"] for rule in RULES]


def test_every_alert_waits_fires_and_clears():
    promtool("test", "rules", CASES)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == set(NAMES)


def test_every_alert_links_to_its_runbook_entry():
    assert re.findall(r"^### (\w+)$", (ROOT / "docs" / "alerts.md").read_text(), re.MULTILINE) == NAMES
    assert [rule["annotations"]["runbook_url"] for rule in RULES] == [f"docs/alerts.md#{n.lower()}" for n in NAMES]


def rendered(**monitoring):
    return {each["kind"]: each for each in chart.objects(chart.template({"monitoring": monitoring}))}


def test_monitoring_is_opt_in():
    assert not {"PodMonitor", "PrometheusRule", "ConfigMap"} & rendered().keys()


def test_the_charts_monitoring_objects(tmp_path):
    on = {"enabled": True}
    alerts = on | {"runbookUrl": "https://wiki.example/gpu", "labels": {"team": "ml"}, "disabled": NAMES[:1]}
    found = rendered(labels={"release": "metrics"}, podMonitor=on, alerts=alerts, dashboard=on)

    pod, monitor = found["Deployment"]["spec"]["template"], found["PodMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]

    rule = found["PrometheusRule"]
    assert rule["metadata"]["labels"]["release"] == "metrics"
    (tmp_path / "rules.yaml").write_text(json.dumps(rule["spec"]))
    assert f"{len(NAMES) - 1} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")
    first = rule["spec"]["groups"][0]["rules"][0]
    assert first["labels"] == RULES[1]["labels"] | {"team": "ml", "namespace": "bulkhead-system"}
    assert first["annotations"] == RULES[1]["annotations"] | {
        "runbook_url": f"https://wiki.example/gpu#{NAMES[1].lower()}"
    }

    assert found["ConfigMap"]["data"]["bulkhead.json"] == (chart.PATH / "files" / "dashboard.json").read_text()
