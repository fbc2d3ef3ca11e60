"""Argo CD runs health checks in Lua 5.1 with hardly any library, and so does this."""

from pathlib import Path

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from bulkhead.api import crd
from bulkhead.api.conditions import Reason, Type

SETTINGS = yaml.safe_load((Path(__file__).parents[2] / "examples/argocd/health.yaml").read_text())["data"]
KINDS = [each["spec"]["names"]["kind"] for each in crd.definitions()]
POOL, BURST, BORROW = KINDS


def health(kind, obj):
    lua = LuaRuntime()
    script = lua.eval("loadstring")(SETTINGS[f"resource.customizations.health.bulkhead.dev_{kind}"])
    visible = lua.table_from({"obj": lua.table_from(obj, recursive=True), "ipairs": lua.eval("ipairs")})
    result = lua.eval("setfenv")(script, visible)()
    return result["status"], result["message"]


def resource(*conditions, observed=2):
    listed = [
        {"type": Type(kind).value, "status": str(holds), "reason": Reason(reason).value, "message": f"Why {reason}."}
        for kind, holds, reason in conditions
    ]
    return {"metadata": {"generation": 2}, "status": {"observedGeneration": observed, "conditions": listed}}


READY = ("Ready", True, "AsDeclared")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "obj", [{"metadata": {"generation": 1}}, resource(observed=-1), resource(READY, observed=1)], ids=str
)
def test_what_the_operator_has_not_judged_is_progressing(kind, obj):
    assert health(kind, obj) == ("Progressing", "Waiting for the operator.")


@pytest.mark.parametrize(
    ("kind", "conditions", "status"),
    [
        (POOL, [("FailoverReady", True, "NoFailoverDeclared"), READY], "Healthy"),
        (POOL, [("Tainted", False, "WarnMode"), ("Ready", True, "WarnMode")], "Healthy"),
        (POOL, [READY, ("FailoverReady", False, "NoSpare")], "Healthy"),
        (POOL, [READY, ("FailoverReady", False, "NoSpare"), ("ServingReady", False, "CrashLoop")], "Healthy"),
        (POOL, [READY, ("Tainted", False, "TaintWithheld")], "Healthy"),
        (POOL, [("Ready", False, "Shortfall")], "Healthy"),
        (POOL, [("FailoverReady", False, "NoSpare"), ("Ready", False, "NodesPending")], "Progressing"),
        (POOL, [("FailoverReady", False, "NoSpare"), ("Ready", False, "Shortfall")], "Healthy"),
        (POOL, [("Ready", False, "DeviceClassUnknown")], "Healthy"),
        (POOL, [("Ready", False, "InvalidSpec")], "Degraded"),
        (POOL, [("Ready", "Unknown", "StatusStale")], "Degraded"),
        (BURST, [("Ready", False, "NoNodes")], "Healthy"),
        (POOL, [("Ready", False, "Deleting")], "Progressing"),
        (BURST, [("Open", False, "Ended"), ("Ready", True, "Ended")], "Healthy"),
        (BURST, [("Ready", False, "PoliciesPending")], "Progressing"),
        (BURST, [("Ready", False, "QuotasPending")], "Progressing"),
        (BURST, [("Ready", False, "NameConflict")], "Degraded"),
        (BORROW, [("Ready", False, "AwaitingApproval")], "Healthy"),
        (BORROW, [("Ready", False, "OutsideWindow")], "Healthy"),
        (BORROW, [("Ready", False, "NothingToLend")], "Healthy"),
        (BORROW, [("Ready", False, "ApprovalUnguarded")], "Degraded"),
        (BORROW, [("Ready", False, "Activating")], "Progressing"),
        (BORROW, [("Ready", True, "Active")], "Healthy"),
        (BORROW, [("Ready", True, "OutsideWindow")], "Healthy"),
        (BORROW, [("Ready", False, "Reclaiming")], "Progressing"),
        (BORROW, [("Ready", False, "Reclaiming"), ("Overdue", True, "PodsRemain")], "Degraded"),
        (BORROW, [("Overdue", False, "Finished"), ("Ready", True, "Expired")], "Healthy"),
        (BORROW, [("Ready", True, "Denied")], "Healthy"),
    ],
)
def test_health_and_its_message_come_from_the_last_condition_listed(kind, conditions, status):
    assert health(kind, resource(*conditions)) == (status, f"Why {conditions[-1][2]}.")
