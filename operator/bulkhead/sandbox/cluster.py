"""A running sandbox, as the demo, the tests and `bulkhead sandbox` drive it.

    with Sandbox.start(nodes=4) as sandbox:
        sandbox.client.create(reservation)
        sandbox.kill_node("gpu-0")

The object holds nothing that is not in the sandbox's directory, so `Sandbox.attach` gives an equal one in any process.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self

from bulkhead.api.names import PRIORITIES, Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.sandbox import chart, control_plane, devices, operator, programs
from bulkhead.sandbox.home import Home
from bulkhead.sandbox.nodes import DEVICES, MAX_NODES, fleet, life, settled
from bulkhead.sandbox.operator import Operator, Write
from bulkhead.sandbox.processes import LOOPBACK, Process, wait

DEFAULT_NODES = 8
_PATIENCE = 180
_CORE = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelets")


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.home = Home(directory.resolve())
        self._janitor: subprocess.Popen[bytes] | None = None

    @classmethod
    def start(
        cls,
        directory: Path | None = None,
        *,
        nodes: int | Sequence[Json] = DEFAULT_NODES,
        kubernetes: str | None = None,
        dra: bool = False,
        install: bool = True,
        operator: bool = True,
        operator_args: Sequence[str] = (),
        values: Mapping[str, object] | None = None,
        detach: bool = False,
        simulate: bool = True,
        address: str = LOOPBACK,
        progress: Callable[[str], None] = lambda _: None,
    ) -> Self:
        """Return when pods can run, in a temporary directory unless one is given.

        `kubernetes` is a version or a folder of programs, as for `Release.chosen`.
        `install` applies the chart with `values`; `operator` then runs one replica. Unless `detach` is set, the sandbox
        ends with this process, even if that is killed. Real kubelets need `simulate` off, and an `address` for the API
        server that their pods can reach. With `dra`, a count of `nodes` have their GPUs as DRA devices, and the alpha
        features of DRA that Bulkhead reads are switched on.
        """
        release = programs.Release.chosen(kubernetes)
        count = nodes if isinstance(nodes, int) else len(nodes)
        if not 0 <= count <= MAX_NODES:
            raise BulkheadError(f"a sandbox holds 0 to {MAX_NODES:,} nodes, not {count:,}.")
        if dra and release.minor < control_plane.DRA_SINCE:
            raise BulkheadError(
                f"Kubernetes 1.{release.minor} has no DRA that Bulkhead can use. Leave out --kubernetes."
            )
        gates = [devices.feature_gates(release.minor)] if dra else []
        release.program("etcd")  # Any download comes before the directory is touched.
        programs.helm()
        self = cls(directory or Path(tempfile.mkdtemp(prefix="bulkhead-")))
        self.home.claim(temporary=directory is None)
        try:
            self._janitor = subprocess.Popen(
                [sys.executable, "-m", "bulkhead.sandbox.home", self.directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            progress(f"Starting Kubernetes {release.version}")
            served = [devices.runtime_config(release.minor)] if dra else []
            control_plane.start_api(self.home, release, address, [*gates, *served])
            settings = {"release": release, "chart": chart.objects(chart.template(values, f"1.{release.minor}"))}
            (self.home.state / "settings.json").write_text(json.dumps(settings))
            self._await_api()
            if simulate:
                identity = self.home.state / "kubelets.kubeconfig"
                kubelets = [sys.executable, "-m", "bulkhead.sandbox.kubelets"]
                self.process("kubelets").start([*kubelets, identity, self._kubelet_version])
            if install:
                self.install()  # Before the controller manager, which looks for new kinds only twice a minute.
            control_plane.start_controllers(self.home, release, count, gates)
            replica = self.start_operator(args=operator_args, wait=False) if install and operator else None
            progress(f"Adding {count:,} nodes")
            self.add_nodes(fleet(nodes, dra=dra) if isinstance(nodes, int) else nodes)
            self._await("the default ServiceAccount", lambda: self.client.find(kinds.SERVICE_ACCOUNT, *["default"] * 2))
            if replica:
                progress("Starting the operator")
                self.await_operator(replica)
        except BaseException:
            self.down()
            raise
        if detach:
            self._dismiss_janitor()
        return self

    @classmethod
    def attach(cls, directory: Path) -> Self:
        self = cls(directory)
        if not any(process.running for process in self.home.processes()):
            raise BulkheadError(f"no sandbox is running in {directory}. Start one with `bulkhead sandbox up`.")
        return self

    def down(self) -> bool:
        """End everything. False if there was no sandbox."""
        found = self.home.clear()
        self._dismiss_janitor()
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    @property
    def directory(self) -> Path:
        return self.home.path

    @property
    def kubeconfig(self) -> Path:
        """The cluster admin's, who is called `admin`."""
        return self.home.kubeconfig

    @cached_property
    def client(self) -> Client:
        return Client.connect(self.kubeconfig)

    @property
    def release(self) -> programs.Release:
        return programs.Release(*self._settings["release"])

    @property
    def kubectl(self) -> Path:
        return self.release.program("kubectl")

    @property
    def helm(self) -> Path:
        return programs.helm()

    def process(self, name: str) -> Process:
        """`etcd`, `kube-apiserver`, `kube-scheduler`, `kube-controller-manager` or `kubelets`."""
        return self.home.process(name)

    def restart_api_server(self) -> None:
        self._restart("kube-apiserver")

    def restart_etcd(self) -> None:
        self._restart("etcd")

    def add_nodes(self, nodes: int | Sequence[Json]) -> None:
        """Register nodes, or that many from gpu-0 on, and wait until the scheduler may use them."""
        objects = fleet(nodes) if isinstance(nodes, int) else nodes
        if any(DEVICES in obj["metadata"].get("annotations", ()) for obj in objects):
            self.client.apply(devices.GPU_CLASS, manager="driver")
        writers = ThreadPoolExecutor(4)
        try:
            waiting = list(writers.map(self._register, objects))
        finally:
            writers.shutdown(cancel_futures=True)

        def done() -> bool:
            if len(waiting) > 50 and settled(self.client.get(kinds.NODE, waiting[-1])):
                ready = {node["metadata"]["name"] for node in self.client.items(kinds.NODE) if settled(node)}
                waiting[:] = [name for name in waiting if name not in ready]
            while 0 < len(waiting) <= 50 and settled(self.client.get(kinds.NODE, waiting[-1])):
                waiting.pop()
            return not waiting

        self._await("the nodes", done)

    def kill_node(self, name: str) -> None:
        """The node turns NotReady at once. Its pods never start, stop or go away, as on a machine that lost power."""
        self._set_life(name, alive=False)

    def revive_node(self, name: str) -> None:
        self._set_life(name, alive=True)

    @property
    def chart_objects(self) -> list[Json]:
        """What `install` applies. The operator is a local process, so its Deployment and budget are left out."""
        workload = ("Deployment", "PodDisruptionBudget")
        return [chart.NAMESPACE, *(obj for obj in self._settings["chart"] if obj["kind"] not in workload)]

    def install(self) -> None:
        for obj in self.chart_objects:
            self.client.apply(obj, manager="helm")
        wanted = [obj for obj in self.chart_objects if obj["kind"] == kinds.CRD.name]
        resources = (kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW) if wanted else ()
        self._await("the CRDs", lambda: all(map(self.client.serves, resources)))

    def operator(self, replica: int = 0) -> Operator:
        return Operator.replica(self.home, replica)

    def operators(self) -> list[Operator]:
        """Every replica that was ever started, running or not."""
        numbers = (process.name.partition("operator-")[2] for process in self.home.processes())
        return [self.operator(int(number)) for number in numbers if number]

    def start_operator(
        self, replica: int = 0, *, args: Sequence[str] = (), env: Mapping[str, str] | None = None, wait: bool = True
    ) -> Operator:
        started = self.operator(replica)
        started.launch(chart.operator_pod(self._settings["chart"]), self.operator_kubeconfig(), args, env or {})
        if wait:
            self.await_operator(started)
        return started

    def await_operator(self, replica: Operator) -> None:
        def ready() -> bool:
            classes = {obj["metadata"]["name"] for obj in self.client.items(kinds.PRIORITY_CLASS)}
            return PRIORITIES.keys() <= classes and replica.healthy

        self._await("the operator", ready, replica)

    def operator_kubeconfig(self) -> Path:
        """A kubeconfig of the operator's own ServiceAccount."""
        return operator.issue_kubeconfig(self.home, self.client, chart.operator_pod(self._settings["chart"]))

    def operator_writes(self) -> list[Write]:
        """Every write of the operator's since the sandbox started, oldest first, but for those to its Lease."""
        return list(operator.writes(self.home))

    @cached_property
    def _settings(self) -> Json:
        return dict(json.loads((self.home.state / "settings.json").read_text()))

    @property
    def _kubelet_version(self) -> str:
        return f"v{self.release.version}"

    def _register(self, node: Json) -> str:
        name: str = node["metadata"]["name"]
        try:
            status = {"nodeInfo": {"kubeletVersion": self._kubelet_version}} | node.get("status", {})
            made = self.client.create(node | {"status": status})
            if gpus := made["metadata"].get("annotations", {}).get(DEVICES):
                self.client.create(devices.resource_slice(made, int(gpus)))
        except ApiError as error:
            raise BulkheadError(f"cannot add the node {name}: {error}") from error
        return name

    def _set_life(self, name: str, *, alive: bool) -> None:
        if not self.client.find(kinds.NODE, name):
            raise BulkheadError(f"the sandbox has no node called {name}. `kubectl get nodes` lists them.")
        self.client.patch(kinds.NODE, name, life(alive), subresource="status", how="strategic")
        self._await(f"the taints of {name}", lambda: settled(self.client.get(kinds.NODE, name)))

    def _restart(self, name: str) -> None:
        self.process(name).kill()
        self.process(name).start_again()
        self._await_api()

    def _await_api(self) -> None:
        def ready() -> bool:
            try:
                self.client.request("GET", "/readyz")
            except ApiError as error:  # A ready server says "ok", which is not JSON.
                return isinstance(error.__cause__, ValueError)
            return True

        self._await("the API server", ready)

    def _await(self, what: str, condition: Callable[[], object], *also: Process) -> None:
        watched = [*(process for process in map(self.process, _CORE) if process.record.exists()), *also]

        def check() -> object:
            for process in watched:
                if not process.running:
                    raise BulkheadError(f"{process.name} ended. The end of its log:\n{process.tail()}")
            return condition()

        if not wait(check, _PATIENCE):
            # A temporary sandbox takes its logs with it.
            ends = "".join(f"\nThe end of {process.name}'s log:\n{process.tail(3)}" for process in watched)
            raise BulkheadError(f"gave up on {what} after {_PATIENCE} s.{ends}")

    def _dismiss_janitor(self) -> None:
        if self._janitor:
            self._janitor.kill()
            self._janitor.communicate()
            self._janitor = None
