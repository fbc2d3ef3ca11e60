import pytest
import yaml

from bulkhead.diagnose.approval import preview
from bulkhead.diagnose.joining import loan_lines
from tests.planner.builders import borrow, burst_pool, fleet, lending, reservation, serving, window
from tests.planner.world import World


def asked(*things, terms=None, **spec):
    return World(fleet(3), reservation(lending=lending(**terms or {}))).add(*things).add(borrow(**spec))


def shown(world, *, sees_pods=True):
    return preview(world["finetune"], world["chat"], world.snapshot() if sees_pods else None, world.now)


@pytest.mark.parametrize("sees_pods", [True, False])
def test_the_preview_is_what_then_happens(sees_pods):
    world = asked(serving("model-0"), gpus=3).wait("4m")
    found = shown(world, sees_pods=sees_pods)
    status = world.decide().status()

    assert found.who == "alice, in the namespace research, 4m ago"
    assert (found.why, found.asks) == ("launch", "3 GPUs of chat for 2h")
    assert found.nodes == f"It would get 8 GPUs on {status.nodes[0]}."
    assert found.keeps.startswith("16 of 24 GPUs")
    assert f"the spare {world.status('chat').spare_nodes[0]}" in found.keeps
    assert found.back == "By 2027-01-04T14:04:00Z (in 2h), or within 1m if serving needs them or you revoke."
    assert status.expires_at.isoformat() == "2027-01-04T14:04:00+00:00"


@pytest.mark.parametrize("sees_pods", [True, False])
def test_nothing_idle(sees_pods):
    found = shown(asked(serving("model-0"), serving("model-1")), sees_pods=sees_pods)
    assert "It could lend 0 GPUs now" in found.nodes
    assert found.keeps.startswith("24 of 24 GPUs")
    assert found.back.startswith("At most 2h after it starts")


@pytest.mark.parametrize(
    ("hours", "spec", "back"),
    [
        (("11:00", "13:00"), {}, "By 2027-01-04T13:00:00Z (in 1h), when the window closes"),
        (("12:30", "18:00"), {}, "It starts when the window opens, at 2027-01-04T12:30:00Z. By 2027-01-04T14:30:00Z"),
        (("22:00", "06:00"), {}, "It would lapse at 2027-01-04T13:00:00Z, before the next window opens"),
        (("22:00", "06:00"), {"repeatUntil": "2027-01-09T00:00:00Z"}, "It starts when the window opens"),
    ],
)
def test_windows(hours, spec, back):
    found = shown(asked(terms={"windows": [window(*hours)], "maxRepeat": "720h"}, **spec))

    assert found.back.startswith(back)
    assert "It would get 8 GPUs on gpu-" in found.nodes
    assert ("in each window until 2027-01-09" in found.asks) == bool(spec)


@pytest.mark.parametrize("sees_pods", [True, False])
def test_the_approver_of_an_elastic_loan_learns_how_far_it_can_grow_and_for_whom(sees_pods):
    terms = lending(toPools=["training"], maxRepeat="720h")
    request = borrow(gpus=16, minGpus=0, burstPool="training", repeatUntil="2027-01-09T00:00:00Z")
    world = (
        World(fleet(4), reservation(lending=terms), burst_pool(), mutation="v1").add(serving("model-0")).add(request)
    )
    found = shown(world, sees_pods=sees_pods)

    assert found.asks == (
        "0 to 16 GPUs of chat for 2h, again and again until 2027-01-09T00:00:00Z, "
        "for the trough work of every team of the pool training"
    )
    assert found.nodes.startswith("It would get 8 GPUs on")
    assert found.nodes.endswith("gpu-1. It would grow to 16 GPUs as nodes fall idle.")
    assert found.back.endswith("it shrinks and grows with serving's load, with no further approval.")
    assert world.decide().delete("model-0").wait("3m").status().gpus == 16


def test_an_extension_does_not_count_its_own_loan_as_another_borrow():
    world = asked().decide().add(borrow("more", extends="finetune"))
    keeps = preview(world["more"], world["chat"], None, world.now).keeps
    assert keeps.startswith("16 of 24 GPUs")
    assert "Other borrows" not in keeps


def test_the_lines_are_known_before_approval():
    waiting = asked(terms={"reclaimWithin": "45s"})["finetune"]
    spec = yaml.safe_load(loan_lines(waiting, mutation=False))["spec"]

    assert (spec["terminationGracePeriodSeconds"], spec["activeDeadlineSeconds"]) == (45, 7200)
    assert yaml.safe_load(loan_lines(waiting, mutation=True)) == {
        "metadata": {"labels": {"bulkhead.dev/borrow": "finetune"}}
    }
