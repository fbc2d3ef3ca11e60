"""A node's managed labels, taints and annotations as a patch."""

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.snapshot import Node


def patch(node: Node, managed: ManagedNodeFields) -> Json:
    """The merge patch that gives a node these managed fields, all in one write.

    A patch replaces the whole list of taints, so it holds only for the version of the node that was read.
    """
    before = node.managed
    annotations: Json = {names.STATE: managed.state.text() if managed.state else None}
    annotations |= {
        key: "true" if key in managed.autoscaler_annotations else None
        for key in sorted(managed.autoscaler_annotations ^ before.autoscaler_annotations)
    }
    if managed.provisioned_for != before.provisioned_for:
        annotations[names.PROVISIONED_FOR] = managed.provisioned_for
    metadata: Json = {
        "labels": {
            names.POOL: managed.pool,
            names.CLASS: managed.pool_class,
            names.LOAN: managed.loan,
            names.HALF: managed.half,
            names.REPLICA_SIZE: managed.replica_size,
        },
        "annotations": annotations,
    }
    if node.resource_version:
        metadata["resourceVersion"] = node.resource_version
    if managed.taints == before.taints:
        return {"metadata": metadata}
    ours = ({key: value for key, value in taint._asdict().items() if value} for taint in sorted(managed.taints))
    return {"metadata": metadata, "spec": {"taints": [*node.other_taints, *ours]}}
