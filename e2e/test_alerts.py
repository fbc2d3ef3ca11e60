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
    assert re.findall(r"^### (\w+)$", (ROOT / "docs/on-call/alerts.md").read_text(), re.MULTILINE) == NAMES
    assert [rule["annotations"]["runbook_url"] for rule in RULES] == [
        f"docs/on-call/alerts.md#{n.lower()}" for n in NAMES
    ]


def test_alerts_and_the_dashboard_keep_clusters_apart(tmp_path):
    for rule in RULES:
        assert all(each.startswith(" by (cluster") for each in re.findall(r"\b(?:max|min|sum)\b(.*)", rule["expr"]))
    panels = json.loads((chart.PATH / "files" / "dashboard.json").read_text())["panels"]
    queries = [(panel["title"], target["expr"]) for panel in panels for target in panel.get("targets", ())]
    for _, query in queries:
        assert not re.search(r'bulkhead_\w+\b(?!{cluster=~"\$cluster")|max by \((?!cluster)', query), query

    series = [
        {"series": f'bulkhead_leader{{cluster="{name}"}}', "values": values}
        for name, values in (("eu", "1+0x60"), ("us", "1 stale"))
    ]
    shown = [{"labels": '{cluster="eu"}', "value": 1}, {"labels": '{cluster="us"}', "value": 0}]
    check = {"expr": dict(queries)["Operator"].replace("$cluster", ".*"), "eval_time": "1h", "exp_samples": shown}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "case.yaml").write_text(json.dumps({"tests": [case]}))
    promtool("test", "rules", tmp_path / "case.yaml")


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

    unlabelled = [each["alert"] for each in rule["spec"]["groups"][0]["rules"] if "namespace" not in each["labels"]]
    assert unlabelled == ["BulkheadBorrowExpiring", "BulkheadBorrowRecalled"]

    assert found["ConfigMap"]["data"]["bulkhead.json"] == (chart.PATH / "files" / "dashboard.json").read_text()
