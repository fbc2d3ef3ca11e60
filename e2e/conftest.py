"""The options, markers and fixtures of the e2e tier. docs/contributing/testing.md is the guide."""

import os
import re
import signal
from pathlib import Path

import pytest

from bulkhead.errors import BulkheadError
from bulkhead.sandbox import programs
from bulkhead.sandbox.cluster import Sandbox
from e2e.harness import Cluster
from e2e.harness.providers import RealCluster, SharedSandbox

CHECKOUT = Path(__file__).parents[1]
OLDEST = min(programs.KUBERNETES)
NODES = 4
MARKERS = (
    f"fleet(nodes): a count of 8-GPU nodes, or a list of node(...), in place of the usual {NODES}",
    f"every_version: run on Kubernetes {OLDEST} as well, in the slow tier",
    "mutation: needs mutating admission policies",
    f"no_mutation: needs a server without them, so runs on {OLDEST}",
    "operator(*args): more arguments for the operator",
    "no_operator: the chart is installed and no operator has run",
    "own_sandbox(**options): a new sandbox from Sandbox.start(**options), thrown away afterwards",
    "portable: also runs on kind and on an existing cluster",
)
_LOGS = pytest.StashKey[dict]()
_SANDBOX = pytest.StashKey[Sandbox]()


def pytest_addoption(parser):
    group = parser.getgroup("bulkhead")
    group.addoption("--cluster", choices=("sandbox", "kind", "existing"), default="sandbox", help="Where tests run.")
    group.addoption("--kubeconfig", type=Path, help="The cluster for --cluster existing. It is never implied.")
    group.addoption(
        "--kubernetes",
        default=os.environ.get(programs.KUBERNETES_VARIABLE),
        help=f"Run on this version or folder of programs alone. Or set {programs.KUBERNETES_VARIABLE}.",
    )


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if config.option.kubernetes:
        try:
            config.option.kubernetes = programs.Release.chosen(config.option.kubernetes).source
        except BulkheadError as error:
            raise pytest.UsageError(str(error)) from error
        os.environ[programs.KUBERNETES_VARIABLE] = config.option.kubernetes  # For the sandboxes that tests start.
    where = config.getoption("cluster")
    if (where == "existing") != bool(config.getoption("kubeconfig")):
        raise pytest.UsageError("--cluster existing and --kubeconfig FILE go together.")
    if where != "sandbox" and config.getoption("numprocesses", None):
        raise pytest.UsageError("tests cannot share a real cluster in parallel. Leave out -n.")


def pytest_generate_tests(metafunc):
    marked, option = metafunc.definition.get_closest_marker, metafunc.config.getoption
    if "kubernetes" in metafunc.fixturenames and option("cluster") == "sandbox" and not option("kubernetes"):
        if marked("no_mutation"):
            metafunc.parametrize("kubernetes", [OLDEST])
        elif marked("every_version") and not marked("mutation"):
            metafunc.parametrize(
                "kubernetes", [programs.DEFAULT_KUBERNETES, pytest.param(OLDEST, marks=pytest.mark.slow)]
            )


def pytest_collection_modifyitems(config, items):
    # A worker keeps one sandbox, so it should change version once.
    items.sort(key=lambda item: hasattr(item, "callspec") and item.callspec.params.get("kubernetes") == OLDEST)
    if config.getoption("cluster") != "sandbox":
        config.hook.pytest_deselected(items=[item for item in items if not item.get_closest_marker("portable")])
        items[:] = [item for item in items if item.get_closest_marker("portable")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (sandbox := item.stash.get(_SANDBOX, None)):
        server = sandbox.process("kube-apiserver")
        if not server.running and (crash := re.search("(fatal error|panic): (.*\n){0,20}", server.log.read_text())):
            report.sections.append(("the API server crashed", crash[0]))
        for process in (*sandbox.operators(), sandbox.process("kubelets")):
            if process.log.exists() and (text := process.log.read_bytes()[item.stash[_LOGS].get(process.log, 0) :]):
                lines = text.decode(errors="replace").splitlines()
                report.sections.append((f"log of {process.name}", "\n".join(line[:300] for line in lines[-25:])))
    return report


@pytest.fixture
def kubernetes(pytestconfig):
    return pytestconfig.getoption("kubernetes") or programs.DEFAULT_KUBERNETES


@pytest.fixture
def cluster(request, kubernetes):
    if request.config.getoption("cluster") == "sandbox":
        sandbox = request.getfixturevalue("sandbox")
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        _skip_by_mutation(request, cluster.has_mutation)
        yield cluster
    else:
        real = request.getfixturevalue("_real")
        cluster = Cluster(real.kubeconfig)
        _skip_by_mutation(request, cluster.has_mutation)
        yield cluster
        real.clean()


@pytest.fixture
def sandbox(request, kubernetes, _shared):
    if request.config.getoption("cluster") != "sandbox":
        pytest.skip("needs a sandbox")
    marked = request.node.get_closest_marker
    nodes = marked("fleet").args[0] if marked("fleet") else NODES
    args = marked("operator").args if marked("operator") else ()
    if marked("own_sandbox"):
        usual = {"nodes": nodes, "kubernetes": kubernetes, "operator": not marked("no_operator"), "operator_args": args}
        sandbox = Sandbox.start(**usual | marked("own_sandbox").kwargs)
    else:
        sandbox = _shared.lend(kubernetes, nodes, None if marked("no_operator") else args)
    request.node.stash[_SANDBOX] = sandbox
    request.node.stash[_LOGS] = {log: log.stat().st_size for log in sandbox.home.logs.iterdir()}
    yield sandbox
    if marked("own_sandbox"):
        sandbox.down()


@pytest.fixture
def shared_data():
    """The folder of public data sets that lies beside the checkout."""
    path = CHECKOUT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip("../shared/data is absent")
    return path


@pytest.fixture(scope="session")
def _shared():
    shared = SharedSandbox()
    yield shared
    shared.close()


@pytest.fixture(scope="session")
def _real(pytestconfig):
    return RealCluster(pytestconfig.getoption("kubeconfig") or CHECKOUT / ".kind" / "kubeconfig")


def _skip_by_mutation(request, present):
    if request.node.get_closest_marker("no_mutation" if present else "mutation"):
        pytest.skip(f"this server has {'' if present else 'no '}mutating admission policies")
