"""Lending windows on the calendar, and the borrows that follow them."""

from datetime import datetime, timedelta

import pytest

from bulkhead.api.base import format_time
from bulkhead.api.lending import Window
from bulkhead.planner.borrows import windows
from tests.planner.builders import borrow, borrower, fleet, lending, reservation, serving, window
from tests.planner.world import World

BERLIN = "Europe/Berlin"
NIGHTS = window("22:00", "06:00", BERLIN, ["Mon", "Tue", "Wed", "Thu", "Fri"])
EVERY_NIGHT = window("22:00", "06:00", BERLIN)


def utc(text):
    return datetime.fromisoformat(f"2027-{text}Z")


# In 2027, 4 January is a Monday, and Berlin's clocks change on 28 March and 31 October.
CALENDAR = {
    "a second before it opens": ([NIGHTS], "01-04 20:59:59", None),
    "as it opens": ([NIGHTS], "01-04 21:00", "01-05 05:00"),
    "past midnight": ([NIGHTS], "01-05 02:00", "01-05 05:00"),
    "as it closes": ([NIGHTS], "01-05 05:00", None),
    "Friday's night runs into Saturday": ([NIGHTS], "01-09 03:00", "01-09 05:00"),
    "Monday's small hours belong to Sunday": ([NIGHTS], "01-04 03:00", None),
    "summer time": ([NIGHTS], "07-05 20:00", "07-06 04:00"),
    "the short night": ([EVERY_NIGHT], "03-27 21:00", "03-28 04:00"),
    "the long night": ([EVERY_NIGHT], "10-30 20:00", "10-31 05:00"),
    "an end that is skipped": ([window("22:00", "02:30", BERLIN)], "03-27 21:00", "03-28 01:30"),
    "an end that comes twice": ([window("22:00", "02:30", BERLIN)], "10-30 20:00", "10-31 00:30"),
    "a window inside the skipped hour": ([window("02:15", "03:00", BERLIN)], "03-28 01:20", None),
    "Monday in Auckland is Sunday in UTC": (
        [window("08:00", "10:00", "Pacific/Auckland", ["Mon"])],
        "01-03 19:00",
        "01-03 21:00",
    ),
    "a zone on the half hour": ([window("00:00", "06:00", "Asia/Kolkata")], "01-04 18:30", "01-05 00:30"),
    "until midnight": ([window("18:00", "00:00")], "01-04 23:59", "01-05 00:00"),
    "a whole day from noon": ([window("12:00", "12:00", days=["Mon"])], "01-05 11:00", "01-05 12:00"),
    "a weekend of windows that touch": ([window("00:00", "24:00", days=["Sat", "Sun"])], "01-09 01:00", "01-11 00:00"),
    "windows that overlap": ([window("20:00", "23:00"), NIGHTS], "01-04 20:30", "01-05 05:00"),
}


@pytest.mark.parametrize(("given", "now", "closes"), CALENDAR.values(), ids=CALENDAR)
def test_when_the_window_that_is_open_closes(given, now, closes):
    span = windows.current([Window.model_validate(each) for each in given], utc(now), timedelta(days=3))
    assert (span and span.end) == (closes and utc(closes))


def lender(now="01-04 12:00", **terms):
    return World(fleet(3), reservation(lending=lending(**{"windows": [NIGHTS]} | terms)), now=utc(now))


def nights(world):
    return [(format_time(loan.started_at)[5:16], loan.reason) for loan in world.status().loans]


def test_a_borrow_waits_for_the_window_and_is_cut_short_by_its_end():
    world = lender(maxDuration="12h")
    world.lend(borrow(duration="12h", startWithin="12h"))
    assert world.says("finetune") == "False OutsideWindow: The next window opens at 2027-01-04T21:00:00Z."
    status = world.wait("9h").status()
    assert (status.phase, status.expires_at) == ("Active", utc("01-05 05:00"))


def test_a_request_that_would_lapse_before_the_window_says_so_to_the_approver():
    assert "21:00:00Z, too late: ask again with a longer startWithin." in lender().add(borrow()).says("finetune")


def test_allow_lets_a_one_off_borrow_run_at_any_hour_and_past_the_window():
    world = lender("01-05 04:00", outsideWindows="Allow")
    assert world.lend(borrow()).status.expires_at == utc("01-05 06:00")
    assert world.wait("90m").lend(borrow("second")).status.phase == "Active"


def test_no_loan_starts_in_a_windows_last_seconds():
    assert lender("01-05 04:59:57").lend(borrow()).status.nodes == ()


def test_a_window_that_now_opens_later_but_is_open_recalls_nothing():
    world = lender("01-04 21:00")
    world.lend(borrow(duration="8h"))
    world.wait("3h").edit("chat", lending=lending(windows=[window("23:00", "04:00", BERLIN)]))
    assert (world.status().phase, world.admission.loans[0].ends_at) == ("Active", utc("01-05 03:00"))


def standing(world, until="01-12 12:00", **spec):
    world.lend(borrow(**{"duration": "8h", "repeatUntil": utc(until)} | spec))
    return world


def test_a_standing_borrow_fills_each_night_on_one_approval():
    world = standing(lender(maxRepeat="720h", outsideWindows="Allow"))
    assert (world.status().phase, world.condition("finetune").status) == ("Approved", "True")
    world.wait("10h").add(borrower("night-0", world["finetune"])).until(utc("01-05 05:00"))
    assert (world.status().phase, world.pods, world.lent()) == ("Approved", {}, [])
    world.wait("720h")
    assert nights(world) == [(f"01-{day:02}T21:00", "Expired") for day in (4, 5, 6, 7, 8, 11)]
    assert (world.status().phase, world.status().reason) == ("Finished", "Expired")


def test_a_standing_borrow_runs_once_in_a_window_however_short_it_is():
    world = standing(lender(maxRepeat="720h"), until="01-06 12:00", duration="1h").wait("100h")
    assert nights(world) == [("01-04T21:00", "Expired"), ("01-05T21:00", "Expired")]


@pytest.mark.parametrize(
    ("given", "starts"),
    [
        ([window("13:00", "17:00"), window("15:00", "21:00")], ["01-08T13:00", "01-09T13:00", "01-10T13:00"]),
        ([window("00:00", "24:00", days=["Sat", "Sun"])], ["01-09T00:00"]),
        ([window("00:00", "24:00")], ["01-08T12:00", "01-09T00:00", "01-10T00:00", "01-11T00:00"]),
    ],
    ids=["overlapping", "touching", "never closed"],
)
def test_windows_that_run_on_as_one_give_a_standing_borrow_one_loan(given, starts):
    world = standing(lender("01-08 12:00", maxRepeat="720h", windows=given), until="01-11 12:00", duration="3h")
    assert nights(world.wait("100h")) == [(start, "Expired") for start in starts]


def test_the_next_window_is_not_the_second_day_of_this_one():
    weekend = [window("00:00", "24:00", days=["Sat", "Sun"])]
    world = standing(lender("01-09 01:00", maxRepeat="720h", windows=weekend), until="01-20 12:00").wait("9h")
    assert world.says("finetune") == "True OutsideWindow: The next window opens at 2027-01-16T00:00:00Z."


def test_recalls_that_fill_the_history_do_not_start_the_duration_anew():
    week = [window("00:00", "24:00", days=["Mon", "Tue", "Wed", "Thu", "Fri"])]
    world = standing(lender(maxRepeat="720h", maxDuration="60h", windows=week), gpus=16, duration="60h").wait("20h")
    for _ in range(34):
        world.add(serving("chat-0", on="gpu-2")).delete("chat-0").wait("61m")
    assert world.until(utc("01-07 00:01")).lent() == []


def test_repeat_until_ends_a_night_early():
    world = standing(lender(maxRepeat="720h"), until="01-05 01:00").wait("10h")
    assert world.status().expires_at == utc("01-05 01:00")
    assert world.wait("3h").status().phase == "Finished"


def rush(world):
    """Serving takes the spare and a lent node, and so needs the other lent node for a failure."""
    return world.add(serving("chat-0", on="gpu-2"), serving("chat-1", on="gpu-1"))


def recalled_at_23(**spec):
    world = standing(lender(maxRepeat="720h"), gpus=16, **spec).wait("10h")
    return rush(world).wait("1h").delete("chat-0", "chat-1")


@pytest.mark.parametrize("until", ["01-12 12:00", "01-05 04:00"], ids=["any night", "its last night"])
def test_a_recalled_standing_borrow_resumes_once_the_nodes_have_been_free_for_a_while(until):
    world = recalled_at_23(duration="6h", until=until)
    assert world.says("finetune") == "True Resuming: Resumes at 2027-01-04T23:02:00Z, if the nodes stay free."
    assert world.wait("119s").lent() == []
    assert (world.wait("1s").status().phase, world.status().expires_at) == ("Active", utc("01-05 03:00"))
    assert nights(world.until(utc("01-05 12:00"))) == [("01-04T21:00", "Recalled"), ("01-04T23:02", "Expired")]


def test_the_wait_starts_again_when_serving_comes_back_and_doubles_with_each_recall():
    world = rush(recalled_at_23().wait("90s"))
    assert (world.condition("finetune").reason, world.status().resumes_at) == ("NothingToLend", None)
    assert world.wait("30s").delete("chat-0", "chat-1").status().resumes_at == utc("01-04 23:04")
    rush(world.wait("2m")).delete("chat-0", "chat-1")
    assert world.status().resumes_at == utc("01-04 23:08")


def test_a_recalled_standing_borrow_whose_duration_has_passed_waits_for_the_next_window():
    world = recalled_at_23(duration="90m").until(utc("01-06 12:00"))
    assert nights(world) == [("01-04T21:00", "Recalled"), ("01-05T21:00", "Expired")]


def test_a_standing_borrow_that_got_nothing_one_night_wakes_for_the_next():
    world = standing(lender(maxRepeat="720h").add(serving("chat-0"), serving("chat-1")))
    world.until(utc("01-05 12:00"))
    assert world.plan.wake_at == utc("01-05 21:00")


def test_revocation_ends_a_standing_borrow_for_good():
    world = standing(lender(maxRepeat="720h")).wait("10h").revoke().wait("100h")
    assert (nights(world), world.status().phase) == ([("01-04T21:00", "Revoked")], "Finished")


def test_a_standing_borrow_keeps_its_last_32_loans():
    world = standing(lender(maxRepeat="1000h", windows=[EVERY_NIGHT]), until="02-08 12:00").wait("1000h")
    assert (len(nights(world)), nights(world)[-1][0]) == (32, "02-07T21:00")
