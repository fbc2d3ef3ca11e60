"""Changes the pods that a plan puts right. Each write holds only for the version of the pod that was planned for."""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.names import Json
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.write.writer import Writer
from bulkhead.planner.records.actions import DelayScaleUp, PodChange, Rank, Recreate, Tolerate
from bulkhead.planner.records.pods import Pod
from bulkhead.render import joining

JOB_TRACKING = "batch.kubernetes.io/job-tracking"


class PodWriter:
    def __init__(self, client: Client, store: Store, writer: Writer) -> None:
        self._client, self._store, self._writer = client, store, writer

    def write(self, change: PodChange) -> bool:
        """True if the pod was written. It is not if it has changed since the plan, when a reconcile is due already."""
        pod = change.pod
        entry = self._store.pods.entries.get((pod.namespace, pod.name))
        if entry is None or entry.record != (pod.uncounted or pod):
            return False
        version = str(entry.version)

        def write() -> None:
            match change:
                case Tolerate():
                    self._tolerate(change, version)
                case Rank():
                    self._rank(change)
                case DelayScaleUp(delayed=delayed):
                    annotations = {names.SCALE_UP_DELAY: names.NO_SCALE_UP if delayed else None}
                    self._store.pods.put(self._patch(pod, {"uid": pod.uid, "annotations": annotations}))
                case Recreate():
                    self._delete(pod, version)

        return self._writer.attempt("Pod", pod.key, write)

    def _tolerate(self, change: Tolerate, version: str) -> None:
        """A toleration cannot be removed, and the first that matches a taint counts. So new ones go in front."""
        added = [*map(joining.toleration, change.pools), *joining.short_stay(change.stays_for)]
        if hold := change.hold:
            how = {"operator": "Exists"} if hold.exists else {"operator": "Equal", "value": hold.value}
            added.append({"key": hold.key, "effect": hold.effect} | how)
        if change.episode:
            noted = {"resourceVersion": version, "annotations": {names.EPISODE: format_time(change.episode)}}
            version = self._patch(change.pod, noted)["metadata"]["resourceVersion"]
        steps: list[Json] = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        steps += [] if change.pod.tolerations else [{"op": "add", "path": "/spec/tolerations", "value": []}]
        steps += [{"op": "add", "path": "/spec/tolerations/0", "value": toleration} for toleration in added]
        if change.deadline is not None:
            steps.append({"op": "add", "path": "/spec/activeDeadlineSeconds", "value": change.deadline})
        self._store.pods.put(self._client.patch(kinds.POD, change.pod.name, steps, change.pod.namespace, how="json"))

    def _rank(self, change: Rank) -> None:
        metadata: Json = {"uid": change.pod.uid} | ({"labels": {names.PACKED: "true"}} if change.packed else {})
        if change.cost != change.pod.cost_of_ours:
            metadata["annotations"] = {names.DELETION_COST: None if change.cost is None else str(change.cost)}
        self._store.pods.put(self._patch(change.pod, metadata))

    def _delete(self, pod: Pod, version: str) -> None:
        """A Job counts a deleted pod as a failure only if the pod has the Job controller's finalizer."""
        tracked = pod.owner_kind == "Job"
        if tracked:
            untracked = {"resourceVersion": version, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}
            version = self._patch(pod, untracked)["metadata"]["resourceVersion"]
        options = {"preconditions": {"uid": pod.uid, "resourceVersion": version}}
        try:
            self._client.request("DELETE", kinds.POD.path(pod.name, pod.namespace), options)
        except ApiError:
            if tracked:  # It may have just got a node, and its Job must learn how it ends.
                self._patch(pod, {"uid": pod.uid, "finalizers": [JOB_TRACKING]})
            raise

    def _patch(self, pod: Pod, metadata: Json) -> Json:
        return self._client.patch(kinds.POD, pod.name, {"metadata": metadata}, pod.namespace, how="strategic")
