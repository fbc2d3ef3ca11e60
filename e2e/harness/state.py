"""The whole of what Bulkhead has put on a cluster, in a form that can be compared."""

import json
import time
from contextlib import suppress

from bulkhead.api import names
from bulkhead.kube.cache.snapshot import OURS
from bulkhead.kube.client import kinds
from e2e.harness.waits import eventually


def made(cluster):
    """The operator's objects, without what the API server adds."""
    return {
        (kind.name, each["metadata"].get("namespace"), each["metadata"]["name"]): {
            key: value for key, value in each.items() if key not in ("metadata", "status")
        }
        for kind in (kinds.PRIORITY_CLASS, kinds.QUOTA, kinds.POLICY, kinds.POLICY_BINDING, *cluster.mutation_kinds)
        for each in cluster.client.items(kind, labels=OURS)
    }


def marks(cluster):
    """Each node's labels, annotations and taints, with the times left out."""
    return {
        each["metadata"]["name"]: (
            each["metadata"]["labels"],
            _without_times(each["metadata"].get("annotations", {})),
            sorted(each["spec"].get("taints", ()), key=str),
        )
        for each in cluster.client.items(kinds.NODE)
    }


def _without_times(annotations):
    with suppress(KeyError, ValueError):
        state = json.loads(annotations[names.STATE])
        return annotations | {names.STATE: {key: value for key, value in state.items() if not key.endswith("At")}}
    return annotations


def settled(cluster, quiet=1.5, timeout=45):
    """Wait until the operator has made no write for a while, and return how many it has made."""
    last = {"count": -1, "since": 0}

    def is_quiet():
        if (count := len(cluster.writes())) != last["count"]:
            last.update(count=count, since=time.monotonic())
        return time.monotonic() - last["since"] > quiet

    eventually(is_quiet, "quiet", timeout)
    return last["count"]
