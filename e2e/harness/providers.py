"""Where a test's cluster comes from: the one sandbox that its worker keeps, or a real cluster."""

import warnings

import pytest

from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox.cluster import Sandbox
from e2e.harness.cluster import OWNED
from e2e.harness.reset import RESOURCES, Baseline, Damaged
from e2e.harness.waits import eventually


class SharedSandbox:
    def __init__(self):
        self._sandbox = self._baseline = self._operator = None

    def lend(self, kubernetes, nodes, operator_args):
        """A clean sandbox with these nodes, and one operator with these arguments, or none for None."""
        if self._sandbox and self._sandbox.release.source == kubernetes:
            try:
                self._reset(nodes, operator_args)
            except Damaged:
                self.close()
            except BulkheadError as error:
                warnings.warn(f"replacing a sandbox that could not be reset: {error}", stacklevel=1)
                self.close()
        else:
            self.close()
        if not self._sandbox:
            running = operator_args is not None
            self._sandbox = Sandbox.start(
                nodes=nodes, kubernetes=kubernetes, operator=running, operator_args=operator_args or ()
            )
            self._baseline = Baseline(self._sandbox)
        self._operator = [self._sandbox.operator().pid], operator_args
        return self._sandbox

    def close(self):
        if self._sandbox:
            self._sandbox.down()
        self._sandbox = None

    def _reset(self, nodes, operator_args):
        sandbox = self._sandbox
        for process in sandbox.home.processes():
            process.resume()
        # Each look at the operator's writes reads the whole audit log, to which the API server appends.
        (sandbox.home.state / "audit.log").write_bytes(b"")
        untouched = ([each.pid for each in sandbox.operators() if each.running], operator_args) == self._operator
        if untouched and self._baseline.restore(nodes, operator_running=True):
            sandbox.await_operator(sandbox.operator())
            return
        for replica in sandbox.operators():
            replica.kill()
        self._baseline.restore(nodes, operator_running=False)
        if operator_args is not None:
            sandbox.start_operator(args=operator_args)


class RealCluster:
    """A cluster that already runs Bulkhead. It must have no pools, so that every pool on it is a test's."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self._client = Client.connect(kubeconfig)
        if not self._client.serves(kinds.RESERVATION):
            pytest.exit(f"Bulkhead is not installed on the cluster of {kubeconfig}. See docs/tasks/install.md.", 1)
        if self._resources():
            pytest.exit("this cluster has pools or borrows, and the tests would remove them. Use another.", 1)

    def clean(self):
        for obj in self._owned() + self._resources():
            self._client.delete(kinds.kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace"))
        eventually(lambda: not self._owned() + self._resources(), "the clean-up", timeout=180)

    def _resources(self):
        return [obj for kind in RESOURCES for obj in self._client.items(kind)]

    def _owned(self):
        which = (kinds.NAMESPACE, kinds.CLUSTER_ROLE_BINDING)
        return [obj for kind in which for obj in self._client.items(kind, labels=OWNED)]
