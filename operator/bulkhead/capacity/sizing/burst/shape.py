"""Reads what a job runs on, from a job list's own columns or from the resources that Slurm's sacct prints."""

import re

from bulkhead.capacity.tables.columns import GPU_MODEL, Column
from bulkhead.capacity.tables.table import Row
from bulkhead.files import values

_TRES = ("alloc tres", "req tres")
_EACH = ("gpus per node", "gpu per node", "gpus/node")
_IN_ALL = ("total gpus", "gpus total")
COLUMNS = (
    Column("gpus", ("gpu", "gpu count", "num gpus", "num gpu", "gpu num", *_IN_ALL, *_EACH, *_TRES)),
    Column("nodes", ("node count", "num nodes", "node num", "nnodes"), required=False),
    GPU_MODEL,
)


def is_sacct(row: Row) -> bool:
    return values.key(row.heading("gpus")) in map(values.key, _TRES)


def _tres(text: str) -> tuple[int, int, str]:
    """`cpu=96,gres/gpu:a100=16,gres/gpu=16,node=2`."""
    counts = dict(re.findall(r"(?:^|,)(node|gres/gpu(?::[^=,]+)?)=(\d{1,9})", text))
    typed = {name.partition(":")[2]: int(gpus) for name, gpus in counts.items() if ":" in name}
    if len(typed) > 1:
        raise values.BadValue(f"the job used several GPU models ({', '.join(typed)}). Give it a row for each")
    return int(counts.get("gres/gpu", sum(typed.values()))), int(counts.get("node", 1)), next(iter(typed), "")


def read_shape(row: Row, gpus_per_node: int) -> tuple[int, int, str]:
    """A job's GPUs in all, the nodes that it asks to spread them over, and their model. An empty model is any."""
    if is_sacct(row):
        return row.parse("gpus", _tres) if row.text("gpus") else (0, 1, "")
    heading, model = values.key(row.heading("gpus")), row.text("gpu model")
    gpus, nodes = row.whole("gpus"), max(row.whole("nodes"), 1) if row.text("nodes") else 1
    if heading in map(values.key, _EACH):
        if not row.text("nodes"):
            raise row.error("GPUs are given for each node, so the job needs a number of nodes too.")
        gpus *= nodes
    elif nodes > 1 and 0 < gpus <= gpus_per_node and "total" not in heading:
        raise row.error(
            f"{gpus} GPUs on {nodes} nodes could be {gpus} in all or {gpus * nodes}. "
            'Name the column "total gpus" or "gpus per node".'
        )
    return gpus, nodes, "" if model.casefold() in (*values.NO_VALUE, "any", "*") else model
