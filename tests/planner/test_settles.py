"""The planner reaches a fixed point on the clusters of the differential test, wherever their pods happen to lie."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.forward import play
from bulkhead.kube.parse import records
from bulkhead.planner.fit import misfits
from bulkhead.planner.records.pods import PodList
from bulkhead.planner.state.cluster import ClusterState
from e2e.differential.cases import Case
from tests.diagnose.plan.clusters import MUTATION, namespaces
from tests.planner.builders import MONDAY_NOON, tolerating


def scattered(case, rng):
    """A partitioned cluster with each replica on any node that it fits, and the count of those that found one."""
    pool = case.reservation([each.replicas for each in case.models])
    objects = [MUTATION, *namespaces(case.name), *case.nodes, *case.objects, pool]
    objects = [each | {"metadata": {"uid": str(n)} | each.get("metadata", {})} for n, each in enumerate(objects)]
    snapshot, running = play(saved.reading_of(objects).snapshot, MONDAY_NOON).snapshot, [0] * len(case.models)
    for index, model in enumerate(case.models):
        for number in range(model.replicas):
            after = snapshot
            for raw in model.replica(number):
                pod = records.pod(raw | {"metadata": raw["metadata"] | {"uid": raw["metadata"]["name"]}})
                pod = replace(pod, pool=case.name, tolerations=pod.tolerations + tolerating(case.name))
                cluster = ClusterState.of(after, MONDAY_NOON)
                answers = misfits.misfits(cluster, pod, list(cluster.nodes.values()))
                if not (able := [name for name, misfit in answers.items() if not misfit]):
                    break
                node = rng.choice(able)
                there = PodList([*after.pods.get(node, ()), replace(pod, node=node)])
                after = replace(after, pods={**after.pods, node: there})
            else:
                snapshot, running[index] = after, running[index] + 1
    return snapshot, running


@pytest.mark.parametrize("seed", range(40))
def test_healing_for_the_real_pods_settles(seed):
    case = Case.of(seed)
    snapshot, running = scattered(case, random.Random(seed))
    [pool] = snapshot.reservations
    healing = pool.but(spec=case.reservation(running, heals=True)["spec"])

    settled = play(replace(snapshot, reservations=(healing,)), MONDAY_NOON + timedelta(hours=1)).snapshot

    assert play(settled, MONDAY_NOON + timedelta(hours=2)).snapshot.nodes == settled.nodes
