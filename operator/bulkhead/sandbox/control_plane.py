"""How etcd, the API server, the scheduler and the controller manager are run.

They keep a production cluster's RBAC, admission and identities. They differ where a laptop needs it: loopback only, no
fsync, no leader election, higher request rates, and only the controllers that act on pods, nodes, claims and
quotas.
"""

import secrets
from collections.abc import Sequence

import yaml

from bulkhead.api.names import DEFAULT_NAMESPACE
from bulkhead.sandbox.credentials import write_certificates, write_kubeconfig
from bulkhead.sandbox.home import Home
from bulkhead.sandbox.processes import LOOPBACK, free_port
from bulkhead.sandbox.programs import Release

ADMIN = "admin"
DRA_SINCE = 34
_MUTATION_IN_BETA = (34, 35)
"""The minor versions that serve mutating admission policies only when asked to."""
_IDENTITIES = {
    "admin": (ADMIN, "system:masters"),
    "kubelets": ("system:node:simulated", "system:masters,system:nodes"),
    "kube-scheduler": ("system:kube-scheduler", "system:authenticated"),
    "kube-controller-manager": ("system:kube-controller-manager", "system:authenticated"),
}
_CONTROLLERS = (
    "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,garbagecollector,job,namespace,nodelifecycle,"
    "horizontalpodautoscaling,"
    "podgc,pv-protection,pvc-protection,replicaset,resourcequota,root-ca-cert-publisher,serviceaccount,statefulset,"
    "taint-eviction-controller,ttl-after-finished,validatingadmissionpolicy-status-controller"
)
_CLIENT = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000")
_GO = {"GOGC": "200"}  # Memory is cheaper here than processor time.


def start_api(home: Home, release: Release, address: str, gates: Sequence[str]) -> None:
    """Start etcd and the API server, and write everybody's kubeconfig. `gates` are more flags for the server."""
    state, port = home.state, free_port()
    etcd, peer = (f"https://{LOOPBACK}:{free_port()}" for _ in range(2))
    authority, certificate, key = state / "ca.crt", state / "tls.crt", state / "tls.key"
    write_certificates(state, address)
    with (state / "tokens.csv").open("w") as tokens:
        for name, (user, groups) in _IDENTITIES.items():
            token = secrets.token_urlsafe()
            tokens.write(f'{token},{user},{user},"{groups}"\n')
            path = home.kubeconfig if name == "admin" else state / f"{name}.kubeconfig"
            write_kubeconfig(path, f"https://{address}:{port}", authority, token)
    (state / "audit.yaml").write_text(yaml.safe_dump(_audit_policy()))

    tls = (f"cert-file={certificate}", f"key-file={key}", f"trusted-ca-file={authority}", "client-cert-auth")
    home.process("etcd").start(
        [
            release.program("etcd"),
            f"--data-dir={state / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
            "--unsafe-no-fsync",
            "--heartbeat-interval=40",
            "--election-timeout=200",
            f"--quota-backend-bytes={8 << 30}",
            "--logger=zap",
            "--log-level=warn",
        ],
        _GO,
    )
    mutation = (
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    )
    home.process("kube-apiserver").start(
        [
            release.program("kube-apiserver"),
            f"--etcd-servers={etcd}",
            f"--etcd-cafile={authority}",
            f"--etcd-certfile={certificate}",
            f"--etcd-keyfile={key}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            f"--secure-port={port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=RBAC",
            f"--token-auth-file={state / 'tokens.csv'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={state / 'accounts.key'}",
            f"--service-account-signing-key-file={state / 'accounts.key'}",
            "--allow-privileged",
            f"--audit-policy-file={state / 'audit.yaml'}",
            f"--audit-log-path={state / 'audit.log'}",
            "--audit-log-maxsize=500",
            "--audit-log-maxbackup=1",
            *(mutation if release.minor in _MUTATION_IN_BETA else ()),
            *gates,
        ],
        _GO,
    )


def start_controllers(home: Home, release: Release, fleet: int, gates: Sequence[str]) -> None:
    scheduler = f"--kubeconfig={home.state / 'kube-scheduler.kubeconfig'}"
    home.process("kube-scheduler").start([release.program("kube-scheduler"), scheduler, *_CLIENT, *gates], _GO)
    home.process("kube-controller-manager").start(
        [
            release.program("kube-controller-manager"),
            f"--kubeconfig={home.state / 'kube-controller-manager.kubeconfig'}",
            *_CLIENT,
            f"--controllers={_CONTROLLERS}{',resourceclaim-controller' if release.minor >= DRA_SINCE else ''}",
            *gates,
            "--use-service-account-credentials",
            "--feature-gates=WatchListClient=false",  # This etcd is too old to stream lists.
            f"--root-ca-file={home.state / 'ca.crt'}",
            f"--flex-volume-plugin-dir={home.state / 'volumes'}",
            f"--node-monitor-period={1 if fleet <= 200 else 5}s",
            # A large fleet beats slowly and a laptop sleeps. A killed node is marked at once, whatever this says.
            "--node-monitor-grace-period=24h",
        ],
        _GO,
    )


def _audit_policy() -> dict[str, object]:
    """Record the writes of the operator's namespace, but for the Lease, which it must always renew."""
    return {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
            {
                "level": "Metadata",
                "userGroups": [f"system:serviceaccounts:{DEFAULT_NAMESPACE}"],
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
            },
        ],
    }
