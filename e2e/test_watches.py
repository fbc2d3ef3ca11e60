"""The operator's watch on its own resources, and its evictions, when the way to the API server is not smooth."""

import asyncio
import contextlib
import gc
import threading
import time

import aiohttp
import kopf
import pytest
import urllib3
import yaml

from bulkhead.api import names
from bulkhead.controller.kopf_watch import KopfWatch
from bulkhead.kube.client import kinds
from e2e.harness import consistently, eventually, reservation
from e2e.harness.loans import borrower, finished, lent_cluster, revoke
from e2e.harness.proxy import Fault, Proxy

pytestmark = pytest.mark.no_operator


def test_the_watch_uses_the_clients_proxy_rules_and_impersonation(cluster, sandbox, tmp_path):
    """With a Lease of ten minutes, nothing but the watch can show a change in time."""
    impersonate = "--verb=impersonate", "--resource=serviceaccounts"
    cluster.kubectl("create", "clusterrole", "impersonator", *impersonate)
    cluster.kubectl(
        "create", "clusterrolebinding", "jump", "--clusterrole=impersonator", "--serviceaccount=default:default"
    )
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": cluster.kubectl("create", "token", "default", "--namespace=default").stdout.strip(),
        "as": f"system:serviceaccount:{names.DEFAULT_NAMESPACE}:bulkhead",
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    with Proxy(sandbox) as proxy:  # it cannot tunnel, so nothing that uses it gets through
        env = {"https_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        operator = sandbox.start_operator(args=["--lease-duration=10m", f"--kubeconfig={tmp_path}/config"], env=env)
        cluster.partition(reservation())
        assert len(cluster.nodes("chat")) == 2
        operator.stop()


@pytest.mark.parametrize("path", ["/apis", kinds.RESERVATION.root])
def test_the_watch_recovers_from_a_discovery_that_lacks_its_resources(cluster, sandbox, path):
    """An API server that has just started answers before it has loaded the CRDs."""
    answers = [{"groups": [], "resources": []}]

    def hook(request):
        if request.path == path and answers:
            raise Fault(200, answers.pop())

    with Proxy(sandbox) as proxy:
        proxy.before = hook
        operator = sandbox.start_operator(args=["--lease-duration=10m", proxy.flag])
        cluster.partition(reservation())
        assert "the API server does not list" in operator.log.read_text()
        operator.stop()


@pytest.mark.slow
def test_a_failing_watch_is_logged_and_unhealthy_and_a_sound_one_lists_nothing(cluster, sandbox):
    lists, failing = [], []

    def hook(request):
        if request.method == "GET" and request.path.partition("?")[0] == kinds.BORROW.path():
            if not request.is_watch:
                lists.append(time.monotonic())
            elif failing:
                raise Fault(403)

    with Proxy(sandbox) as proxy:
        proxy.before = hook
        operator = sandbox.start_operator(args=["--lease-duration=1500ms", proxy.flag])
        loan = lent_cluster(cluster)

        failing.append(True)
        proxy.cut_watches()
        eventually(lambda: "cannot watch breakglassborrows: an injected fault" in operator.log.read_text())
        revoke(cluster, loan)
        finished(cluster, loan)
        eventually(lambda: "BreakGlassBorrow" in urllib3.request("GET", operator.health_url).data.decode())

        failing.clear()
        eventually(lambda: operator.healthy)
        eventually(lambda: time.monotonic() - lists[-1] > 7, "more than one watch's life without a list")
        operator.stop()


@pytest.mark.slow
def test_a_throttled_eviction_is_tried_again_and_not_taken_for_a_disruption_budget(cluster, sandbox):
    throttled = []

    def hook(request):
        if "/eviction" in request.path and request.is_write:
            throttled.append(request)
            raise Fault(429)

    with Proxy(sandbox) as proxy:
        operator = sandbox.start_operator(args=[proxy.flag])
        loan = lent_cluster(cluster)
        cluster.run(running := borrower(loan))
        proxy.before = hook
        revoke(cluster, loan)
        eventually(lambda: len(throttled) > 1 and "cannot write the Eviction" in operator.log.read_text())
        consistently(lambda: "deletionTimestamp" not in cluster.get(running)["metadata"], 1)

        proxy.before = lambda request: None
        finished(cluster, loan)
        operator.stop()


def test_an_idle_operator_does_not_search_for_apis(cluster, sandbox):
    searches = []
    with Proxy(sandbox) as proxy:
        proxy.before = lambda request: request.path.startswith(kinds.RAY_CLUSTER.root) and searches.append(request)
        operator = sandbox.start_operator(args=["--lease-duration=10m", proxy.flag])
        cluster.partition(reservation())
        before = len(searches)
        assert before
        consistently(lambda: len(searches) == before, 4)
        operator.stop()


def test_kopf_starts_again_although_one_of_its_tasks_will_not_end(cluster, monkeypatch):
    starts, parked = [], threading.Event()

    async def outlive_cancellation():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(60)

    async def fail_and_leave_a_task(**_):
        starts.append(asyncio.create_task(outlive_cancellation()))
        if len(starts) > 1:
            parked.wait()  # The watch has no way to be stopped, so its thread rests here.
        await asyncio.sleep(0)
        raise UnicodeError

    monkeypatch.setattr(kopf, "operator", fail_and_leave_a_task)
    KopfWatch(cluster.client, {}, 5, lambda _: None).start()
    eventually(lambda: len(starts) == 2, "a second start")


@pytest.mark.no_operator
def test_a_request_that_kopf_abandoned_is_no_error_but_any_other_failed_task_is(cluster, monkeypatch, caplog):
    done, parked = threading.Event(), threading.Event()

    async def fail(error):
        raise error()

    async def abandon_two_tasks(**_):
        await asyncio.wait(
            [asyncio.create_task(fail(error)) for error in (aiohttp.ClientConnectionError, UnicodeError)]
        )
        await asyncio.sleep(0)
        gc.collect()
        done.set()
        parked.wait()

    monkeypatch.setattr(kopf, "operator", abandon_two_tasks)
    KopfWatch(cluster.client, {}, 5, lambda _: None).start()
    eventually(done.is_set)
    assert [record.exc_info[0] for record in caplog.records if record.name == "asyncio"] == [UnicodeError]
