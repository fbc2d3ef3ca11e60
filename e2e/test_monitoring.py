"""A real Prometheus scrapes the operator through a loan, a crash and a cordon. Report, dashboard and alerts read it."""

import json
import re
import time

import pytest

from bulkhead.api import names
from bulkhead.kube.write import borrows
from bulkhead.sandbox import chart
from e2e.harness import borrow, burst_pool, deployment, eventually, job, pod, reservation, workload
from e2e.prometheus import serve

FILES = chart.PATH / "files"
DASHBOARD = json.loads((FILES / "dashboard.json").read_text())
SCRAPE = 0.5
"""A sample is stamped with the start of its scrape, so it may show a change so much early."""
PRICE = 3600
"""For a GPU-hour, so that a cost is a number of GPU-seconds."""


@pytest.mark.slow
@pytest.mark.fleet(5)
@pytest.mark.operator("--lease-duration=4s")
def test_what_happened_is_what_is_shown(cluster, sandbox, tmp_path):
    lending = {"to": ["research"], "maxGpus": 8, "maxDuration": "2h", "reclaimWithin": "10s"}
    cluster.partition(reservation("chat", workload(replicas=4, gpus=4), lending=lending), burst_pool("training"))
    serving = cluster.apply(deployment(pod("llama", "serving", 4, pool="chat", priority="bulkhead-serving")))
    cluster.apply(job(pod("pretrain", "research", 6, pool="training"), pods=3))  # The third finds no room.
    eventually(lambda: len(cluster.pods(phase="Running")) == 3)
    alice, bob = cluster.user("alice", "bulkhead-requester"), cluster.user("bob", "bulkhead-approver")
    loan = alice.create(borrow("finetune"))
    borrows.decide(bob, borrows.find(bob, "finetune", "research"), "Approved", "")
    cluster.phase(loan, "Active")
    cluster.apply(job(pod("finetune", "research", 5, labels={names.BORROW: "finetune"})))

    operator = sandbox.operator()
    with serve(tmp_path) as prometheus:

        def shows(expression):
            """Wait until the expression has a result, and return the time by which it had."""
            eventually(lambda: prometheus.now(expression), expression)
            return time.time()

        prometheus.scrape(operator, rules=[FILES / "alerts.yaml"])
        start = shows('round(rate(bulkhead_gpu_seconds_total{use="borrowed"}[2s])) == 5')
        shows(f"timestamp(bulkhead_leader) > {start + 1}")
        shows("absent(ALERTS)")

        operator.kill()
        shows('ALERTS{alertname="BulkheadOperatorDown"}')
        operator.start_again()
        steady = shows('bulkhead_gpus{state="lent"} == 8')

        revoking = time.time() - SCRAPE
        borrows.revoke(bob, borrows.find(bob, "finetune", "research"), "")
        returned = shows("bulkhead_loan_end_timestamp_seconds and on () sum(bulkhead_gpus{state='lent'}) == 0")
        scaling = time.time() - SCRAPE
        cluster.patch(serving, {"spec": {"replicas": 2}})
        scaled = shows('bulkhead_gpus{state="serving"} == 8')
        end = shows(f"timestamp(bulkhead_leader) > {scaled + 2}")

        spare = cluster.get(reservation("chat"))["status"]["spareNodes"][0]
        cluster.kubectl("taint", "node", spare, f"{names.POOL}-")
        shows("bulkhead_drift_repairs_total > 0")
        cluster.kubectl("cordon", spare)
        shows('ALERTS{alertname="BulkheadNoSpare", pool="chat"}')
        picky = pod("picky", "serving", 1, pool="chat", priority="bulkhead-serving")
        picky["spec"]["nodeSelector"]["disk"] = "none-has-it"
        cluster.apply(deployment(picky))
        shows('ALERTS{alertname="BulkheadServingNotReady", pool="chat"}')
        eventually(
            lambda: any("serving/Deployment/picky (ReplicasUnschedulable)" in each for each in prometheus.summaries())
        )
        last = shows(f"timestamp(bulkhead_leader) > {time.time() + 1}")

        (tmp_path / "prices.csv").write_text(f"price\n{PRICE} per hour\n")
        period = (f"--from={start:.3f}", f"--to={end:.3f}", f"--prices={tmp_path / 'prices.csv'}")
        report = json.loads(cluster.bulkhead("report", f"--prometheus={prometheus.url}", *period, "-o", "json").stdout)
        check_dashboard(prometheus, start, steady, last)
        for metric in set(re.findall(r"bulkhead_\w+", (FILES / "alerts.yaml").read_text())):
            if not metric.startswith("bulkhead_borrow_"):  # test_notifications.py follows those to a receiver
                assert prometheus.now(metric), f"an alert reads {metric}, which is not exported"

    def cost(section, field, name):
        return next(each["cost"] for each in report[section] if each[field] == name)

    # What changed at a known moment lies between its bounds. The rest is exact, the seconds of the outage included.
    seconds, kinds = end - start, {name: each["cost"] for name, each in report["categories"].items()}
    assert report["estimatedHours"] > 0
    assert (report["gaps"], report["warnings"]) == ([], [])
    exact = (cost("pools", "pool", "chat"), cost("workloads", "workload", "pretrain"), kinds["insurance"])
    assert exact == pytest.approx((24 * seconds, 12 * seconds, 8 * seconds), abs=0.05)
    assert 4 * (seconds + end - scaled) <= cost("teams", "team", "serving") <= 4 * (seconds + end - scaling)
    assert 8 * (revoking - start) <= kinds["lent"] <= 8 * (returned - start)
    assert 5 * (revoking - start) <= report["recoveredByLending"]["cost"] <= 5 * (returned - start)
    [logged] = report["borrows"]
    assert [logged[each] for each in ("requestedBy", "approvedBy", "gpus", "reason")] == ["alice", "bob", 8, "Revoked"]
    assert logged["reclaimSeconds"] == cluster.get(loan)["status"]["loans"][0]["reclaimSeconds"]


def check_dashboard(prometheus, start, steady, end):
    """Every query has data at some time, whether all pools are chosen or one, and the counts are the cluster's."""

    def filled(target, pool):
        return target["expr"].replace("$cluster", ".*").replace("$pool", pool).replace("$__rate_interval", "2s")

    def legends(title, at):
        [target] = next(each for each in DASHBOARD["panels"] if each["title"] == title)["targets"]
        found = prometheus.query(filled(target, ".+"), round(at * 1000))
        named = {
            re.sub(r"{{(\w+)}}", lambda m, s=s: s.labels.get(m[1], ""), target["legendFormat"]).strip(): s.value
            for s in found
        }
        return {name: round(value) for name, value in named.items() if round(value)}

    for panel in DASHBOARD["panels"]:
        for target, pool in ((target, pool) for target in panel.get("targets", ()) for pool in (".+", "chat")):
            found = list(prometheus.query_range(filled(target, pool), round(start * 1000), round(end * 1000), 500))
            assert found, f"{panel['title']} has no data for {filled(target, pool)}"
            for label in set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) - {"cluster"}:
                assert all(label in series.labels for series in found), f"{panel['title']} has no label {label}"
    assert legends("GPUs by state", steady) == {"serving": 4, "spare": 8, "lent": 8, "training": 12, "idle": 8}
    assert legends("GPUs waited for", steady) == {"training": 6}
    teams = {"serving (serving)": 4, "research (training)": 12, "research (borrowed)": 5}
    assert legends("GPUs held, by team", start + 1) == teams
    metric, label = re.fullmatch(
        r"label_values\((\w+){.*}, (\w+)\)", DASHBOARD["templating"]["list"][2]["query"]
    ).groups()
    assert {series.labels[label] for series in prometheus.now(metric)} == {"chat", "training"}
