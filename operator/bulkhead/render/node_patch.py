"""A node's marks as a write."""

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.node_fields import ManagedNodeFields
from bulkhead.planner.snapshot import Node


def patch(node: Node, marks: ManagedNodeFields) -> Json:
    """The merge patch that gives a node these marks, all in one write.

    A patch replaces the whole list of taints, so it holds only for the version of the node that was read.
    """
    before = node.managed
    annotations: Json = {names.STATE: marks.state.text() if marks.state else None}
    annotations |= {
        key: "true" if key in marks.autoscaler_annotations else None
        for key in sorted(marks.autoscaler_annotations ^ before.autoscaler_annotations)
    }
    metadata: Json = {
        "labels": {
            names.POOL: marks.pool,
            names.CLASS: marks.pool_class,
            names.LOAN: marks.loan,
            names.HALF: marks.half,
        },
        "annotations": annotations,
    }
    if node.resource_version:
        metadata["resourceVersion"] = node.resource_version
    if marks.taints == before.taints:
        return {"metadata": metadata}
    ours = ({key: value for key, value in each._asdict().items() if value} for each in sorted(marks.taints))
    return {"metadata": metadata, "spec": {"taints": [*node.other_taints, *ours]}}
