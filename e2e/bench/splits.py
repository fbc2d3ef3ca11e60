"""Ways to share a cluster between serving and training. Each returns what the two kinds of pod add to their specs."""

import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.bench.day_cluster import CEILING, GPUS
from e2e.harness import priority_class

_TROUGH = {"priority": names.TROUGH_CLASS}


def by_hand(cluster):
    for number, name in enumerate(cluster.nodes()):
        pool = "serving" if number <= CEILING * GPUS // 8 else "training"
        cluster.client.patch(kinds.NODE, name, {"metadata": {"labels": {"pool": pool}}})
    return {"nodeSelector": {"pool": "serving"}}, {"nodeSelector": {"pool": "training"}}


def shared(cluster):
    cluster.apply(priority_class("serving", 1000))
    return {"priority": "serving"}, {}


def as_init_writes_it(cluster):
    cluster.partition(*_enforced(_init(cluster)))
    return {}, _TROUGH


def with_one_borrow(cluster):
    """The day is compressed, so `idleFor` is too. The day approves the borrow once its replicas run."""
    reservation, burst_pool, borrow = _init(cluster, "--lend")
    reservation["spec"]["lending"]["idleFor"] = "1s"
    cluster.partition(*_enforced([reservation, burst_pool]))
    cluster.create(borrow)
    return {}, _TROUGH


def _init(cluster, *flags):
    """No training runs yet. Work that was there before enforcement could stay on reserved nodes, and flatter it."""
    return list(yaml.safe_load_all(cluster.bulkhead("init", "--training", "research", *flags).stdout))


def _enforced(pools):
    return [pool | {"spec": pool["spec"] | {"mode": "Enforce"}} for pool in pools]
