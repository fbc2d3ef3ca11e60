"""The plan as a person reads it, on a fleet with a cloud's long names."""

import re
from io import StringIO

import pytest
from rich.console import Console

from bulkhead.cli import steps
from bulkhead.diagnose.plan.page import page
from bulkhead.diagnose.plan.result import Preview

NODES = [f"ip-10-177-213-{number}.ap-southeast-2.compute.internal" for number in range(30)]


def preview(nodes):
    evictions = [
        {"namespace": "research", "name": f"job-{n}", "node": node, "gpus": 8, "cause": "Drain"}
        | {"message": f"The node {node} is moving to the reservation chat."}
        for n, node in enumerate(nodes)
    ]
    harms = [{"reason": "Evicted", "subject": f"Pod research/{e['name']}", "message": e["message"]} for e in evictions]
    pool = {"kind": "InferenceReservation", "name": "chat", "mode": "Enforce", "nodes": nodes, "spareNodes": nodes[:1]}
    empty = {name: () for name, field in Preview.model_fields.items() if field.is_required()}
    filled = {"changed": True, "taken_at": "2027-01-04T12:00:00Z", "evictions": evictions, "harms": harms}
    return Preview.model_validate(empty | filled | {"pools": [pool | {"gpus": 8, "shortfallGpus": 0, "ready": True}]})


def test_many_evictions_for_one_cause_share_a_row_and_a_few_do_not():
    _, harms, _, evictions, *_ = page(preview(NODES)).blocks
    why = "Its node is moving to the reservation chat."
    pods = "research/job-0, research/job-1, research/job-10 and 27 more"
    assert evictions.rows == [[pods, "30 nodes", "240", "Drain", why]]
    assert [row[2] for row in harms.rows] == [why]
    assert [row[1] for row in page(preview(NODES[:3])).blocks[3].rows] == NODES[:3]


@pytest.mark.parametrize("width", [60, 80, 100, 120, 160])
def test_a_terminal_splits_no_name(monkeypatch, width):
    terminal = Console(width=width, force_terminal=True, color_system=None, file=StringIO())
    monkeypatch.setattr(steps, "out", terminal)
    steps.print_page(page(preview(NODES[:2])), whole_names=True)

    *lines, _ = terminal.file.getvalue().splitlines()
    assert max(map(len, lines)) <= width
    assert set(re.findall(r"(?:ip-|Inference)\S*", "\n".join(lines))) == {*NODES[:2], "InferenceReservation"}
