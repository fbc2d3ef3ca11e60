"""From a borrow to a message: the operator, a real Prometheus and Alertmanager, the example routes, a receiver."""

import json
import shlex
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import yaml

from bulkhead.sandbox import chart
from bulkhead.sandbox.processes import LOOPBACK
from e2e.harness import borrow, burst_pool, eventually
from e2e.harness.loans import ask, lender
from e2e.prometheus import alertmanager, installed, serve

EXAMPLE = Path(__file__).parents[1] / "examples" / "alertmanager"
REASON = '{{ $value }} "50%" \\ <!channel> & <https://a.example|b>\nRun: [c](https://d.example) é'


class Receiver(BaseHTTPRequestHandler):
    """Stands in for Slack, PagerDuty and Teams."""

    def do_POST(self):
        self.server.posts.append((self.path[1:], json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer((LOOPBACK, 0), Receiver) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def example_config(receiver):
    """Every address is the receiver's. Debian's Alertmanager predates Teams, so Slack's notifier sends that too."""
    config = yaml.safe_load((EXAMPLE / "alertmanager.yaml").read_text())
    config["templates"] = [str(EXAMPLE / each) for each in config["templates"]]
    config["route"]["group_wait"] = "0s"
    for each in config["receivers"]:
        name, url = each.pop("name"), f"http://{LOOPBACK}:{receiver.server_port}/"
        kind, [settings] = each.popitem()
        assert not each
        settings = {key: value for key, value in settings.items() if not key.endswith("_file")}
        if kind == "pagerduty_configs":
            each |= {"name": name, kind: [settings | {"url": url + name, "routing_key": "key"}]}
        else:
            each |= {"name": name, "slack_configs": [settings | {"api_url": url + name}]}
    return config


@pytest.mark.slow
@pytest.mark.no_operator
def test_approvers_and_borrowers_are_told(cluster, sandbox, receiver, tmp_path):
    def told(name, title):
        def found():
            return [post["attachments"][0] for to, post in receiver.posts if to == name and title in str(post)]

        return eventually(found, f"{title} for {name}", timeout=60)[0]

    sandbox.start_operator()  # One that other tests have used remembers their recalls for an hour.
    cluster.partition(lender(), burst_pool())
    with (
        alertmanager(tmp_path, example_config(receiver)) as address,
        serve(tmp_path, program=installed("prometheus")) as prometheus,
    ):
        prometheus.scrape(sandbox.operator(), rules=[chart.PATH / "files" / "alerts.yaml"], alertmanager=address)
        request = ask(cluster, borrow(duration="10m", reason=REASON))
        message = told("gpu-approvers", "BulkheadBorrowRequested")
        who, why, command = message["text"].splitlines()
        assert who == "alice asks chat for 8 GPUs for 10m."
        escaped = (
            '{{ $value }} "50%" \\ &lt;!channel&gt; &amp; &lt;https://a.example|b&gt; Run: [c](https://d.example) é'
        )
        assert why == f"Their reason: {escaped}"
        assert "<" not in json.dumps(message)

        cluster.user("bob", "bulkhead-approver")
        cluster.bulkhead(*shlex.split(command.removeprefix("Run: bulkhead ")), "--as=bob", "--yes")
        end = datetime.fromisoformat(cluster.phase(request, "Active")["status"]["expiresAt"])
        stop = end - timedelta(seconds=10)
        warning = told("research", "Expiring")["text"]
        assert f"may be stopped from {stop:%Y-%m-%d %H:%M:%S} UTC." in warning
        cluster.bulkhead(*shlex.split(warning.partition("Run: bulkhead ")[2]), "--as=alice")
        assert "8 GPUs for 1h more, extending finetune." in told("gpu-approvers", "extending")["text"]

        cluster.patch(lender(), {"spec": {"lending": None}})
        assert "research/finetune was ended early" in told("research", "Recalled")["text"]
        eventually(lambda: not prometheus.now('ALERTS{alertname=~"BulkheadBorrow(Requested|Expiring)"}'))

        # The critical rules wait for minutes, and no rule sends a reason to a team, so these two are posted by hand.
        page = {"alertname": "BulkheadShortfall", "severity": "critical", "cluster": "eu"}
        markup = {"alertname": "Markup", "audience": "borrower", "namespace": "research"}
        annotations = {"summary": "Short.", "reason": "[a](b) *c*"}
        alerts = [{"labels": labels, "annotations": annotations} for labels in (page, markup)]
        requests.post(f"http://{address}/api/v2/alerts", json=alerts, timeout=30).raise_for_status()
        assert r"\[a\](b) \*c\*" in told("research", "Markup")["text"]
        paged = eventually(lambda: dict(receiver.posts).get("gpu-on-call"), "the page")
        assert paged["payload"]["summary"] == "BulkheadShortfall on eu: Short."
