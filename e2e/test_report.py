"""`bulkhead report` and `size mix` on four weeks of made-up history in a real Prometheus. No cluster is needed.

The operator restarts in place, hands over to another pod and takes over again, is down for ten minutes and for six
hours, and for a while is scraped twice. It drops a series an hour after it last grew, so each night's loan counts from
zero. Prometheus itself misses three hours. Every expected figure is plain arithmetic on `gpus` below.
"""

import csv
import io
import json
import re
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from e2e.prometheus import serve

MINUTE, HOUR, DAY = 60, 3600, 86_400
T0 = 1_769_904_000  # 2026-02-01
SCRAPE = 10 * MINUTE
H100, L4 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-L4"
FEBRUARY = ("--from=2026-02-01", "--to=2026-03-01")
LIVES = (  # pod, first second, last second
    ("a", -2 * DAY, 5 * DAY + 12 * HOUR),
    ("a", 5 * DAY + 12 * HOUR + 10 * MINUTE, 12 * DAY + 10 * HOUR),
    ("b", 12 * DAY + 10 * HOUR, 20 * DAY + 12 * HOUR),
    ("c", 14 * DAY, 18 * DAY),
    ("a", 20 * DAY + 18 * HOUR, 29 * DAY),
)
STANDBY = {"b": range(14 * DAY, 18 * DAY)}
UNSCRAPED = range(8 * DAY + 7 * HOUR, 8 * DAY + 10 * HOUR)
SCRAPED_TWICE = range(12 * DAY, 15 * DAY)
HOURS = 28 * 24 - 6
NIGHTS = 28
APPROVER = '=1+1 <b>"bob"</b>'
PRICES = f"""name,sku,price,gpus,region,start,term
,{H100},3,,,,
,{L4},0.5,,,,
h100-2025,{H100},2,44,eu-west-1,2025-04-01,12
a100,NVIDIA-A100,1,8,us-east-1,2025-01-01,3y
"""


def gpus(second):
    """The GPUs of each series at this second. Each night from 00:00 to 06:00, research borrows 8 and uses 6."""
    night = second % DAY < 6 * HOUR
    serving, lent = (8, 8) if night else (24, 0)
    pools = {
        ("chat", "inference", H100): {"serving": serving, "spare": 8, "lent": lent, "idle": 24 - serving - lent},
        ("training", "burst", H100): {"training": 40, "idle": 6, "unavailable": 2, "waiting": 16},
        ("old-demo", "inference", L4): {"serving": 1, "idle": 7},
        ("reserve", "strategic", H100): {"idle": 8},
    }
    held = {
        ("chat", H100, "serving", "llama", "serving"): serving,
        ("chat", H100, "research", "fine-tune.v2", "borrowed"): 6 * night,
        ("training", H100, "research", "pretrain", "training"): 32,
        ("training", H100, "data-prep", "dedupe", "training"): 8,
        ("old-demo", L4, "demos", "demo", "serving"): 1,
    }
    return {(*pool, state): n for pool, states in pools.items() for state, n in states.items()}, held


def history():
    samples = defaultdict(list)

    def add(metric, labels, second, value):
        text = ",".join(f"{name}={json.dumps(each)}" for name, each in labels.items())
        samples[f"bulkhead_{metric}{{{text}}}"].append((T0 + second, value))

    for pod, born, died in LIVES:
        totals, grew_at, accounted = Counter(), {}, 0
        for second in range(born + SCRAPE, died + 1, SCRAPE):
            pools, held = gpus(second - 1)
            if leads := second - 1 not in STANDBY.get(pod, ()):
                grown = {key: n * SCRAPE for key, n in (pools | held).items() if n}
                accounted, grew_at = accounted + SCRAPE, grew_at | dict.fromkeys(grown, second)
                totals = Counter({key: n for key, n in totals.items() if grew_at[key] >= second - HOUR})
                totals.update(grown)
            jobs = [] if second in UNSCRAPED else ["pods", "annotated"] if second in SCRAPED_TWICE else ["pods"]
            for target in ({"cluster": "prod", "job": job, "pod": pod, "namespace": "bulkhead"} for job in jobs):
                add("accounted_seconds_total", target, second, accounted)
                for key, seconds in totals.items():
                    if key in pools:
                        labels = dict(zip(("pool", "class", "product", "state"), key, strict=True))
                        add("pool_gpu_seconds_total", target | labels, second, seconds)
                    else:
                        labels = dict(zip(("pool", "product", "namespace", "workload", "use"), key, strict=True))
                        add("gpu_seconds_total", target | labels, second, seconds)
                for (pool, _, _, state), n in pools.items():
                    if leads and state in ("serving", "training", "lent"):
                        add("gpus", target | {"pool": pool, "state": state}, second, n)
    for night in range(-1, NIGHTS + 1):
        start, end = night * DAY, night * DAY + 6 * HOUR
        loan = {"cluster": "prod", "namespace": "research", "borrow": "nightly", "loan": f"night{night}"}
        info = loan | {"reservation": "chat", "requested_by": "alice", "approved_by": APPROVER}
        info |= {"burst_pool": "training"} if night == 2 else {}
        add("loan_info", info, start + SCRAPE, 8)
        add("loan_start_timestamp_seconds", loan, start + SCRAPE, T0 + start)
        add("loan_info", info | {"reason": "Expired"}, end + SCRAPE, 8)
        add("loan_end_timestamp_seconds", loan, end + SCRAPE, T0 + end)
        add("loan_reclaim_seconds", loan, end + SCRAPE, 20 + night)
        if night == 2:  # A loan whose size changed, and which three operator pods led in turn.
            add("loan_gpu_seconds", loan | {"pod": "a"}, start + SCRAPE, 4 * SCRAPE)
            add("loan_gpu_seconds", loan | {"pod": "c"}, start + 2 * SCRAPE, 8 * SCRAPE)
            add("loan_gpu_seconds", loan | {"pod": "b"}, end + SCRAPE, 30 * HOUR)
        episode = {"cluster": "prod", "pool": "rented", "episode": str((T0 + start) * 1000), "owner": "finance"}
        add("burst_episode_gpu_hours", episode | {"team": "research"}, start + SCRAPE, 1)
        add("burst_episode_gpu_hours", episode | {"team": "research", "reason": "Idle"}, end + SCRAPE, 10)
    for second in range(-DAY, -DAY + 2 * HOUR, SCRAPE):
        add("accounted_seconds_total", {"cluster": "staging"}, second, second + 2 * DAY)  # as old as prod's
    return "".join(f"{name} {value} {at}\n" for name, each in samples.items() for at, value in each) + "# EOF\n"


@pytest.fixture(scope="module")
def bulkhead(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "prices.csv").write_text(PRICES)
    with serve(folder, history()) as server:

        def run(*args, code=0, url=server.url):
            command = [sys.executable, "-m", "bulkhead", *args, f"--prometheus={url.replace('URL', server.url)}"]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert result.returncode == code, result.stderr
            return result.stderr if code else result.stdout

        yield run


@pytest.fixture(scope="module")
def february(bulkhead):
    return json.loads(bulkhead("report", *FEBRUARY, "--prices=prices.csv", "-o", "json"))


def hours(entries, key):
    return {each[key]: each["gpuHours"] for each in entries}


def test_gpu_hours_are_exact(february):
    night, day = 6 * NIGHTS, HOURS - 6 * NIGHTS
    assert hours(february["pools"], "pool") == pytest.approx(
        {"chat": 32 * HOURS, "training": 48 * HOURS, "old-demo": 8 * HOURS, "reserve": 8 * HOURS}
    )
    assert hours(february["teams"], "team") == pytest.approx(
        {"research": 32 * HOURS + 6 * night, "serving": 8 * night + 24 * day, "data-prep": 8 * HOURS, "demos": HOURS}
    )
    assert hours(february["workloads"], "workload")["pretrain"] == pytest.approx(32 * HOURS)
    assert {name: each["gpuHours"] for name, each in february["categories"].items()} == pytest.approx(
        {
            "serving": 8 * night + 24 * day + HOURS,
            "training": 40 * HOURS,
            "lent": 8 * night,
            "insurance": 8 * HOURS,
            "strategic": 8 * HOURS,
            "idle": 8 * night + 13 * HOURS,
            "unavailable": 2 * HOURS,
        }
    )
    assert february["recoveredByLending"]["gpuHours"] == pytest.approx(6 * night)


def test_a_short_outage_is_bridged_and_a_long_one_is_named(february):
    assert (february["accountedHours"], february["estimatedHours"]) == pytest.approx((HOURS, 1 / 6), abs=1e-5)
    assert february["gaps"] == [{"from": "2026-02-21T12:00:00Z", "to": "2026-02-21T18:00:00Z"}]
    assert "6 hours of the period (0.9%) are not counted" in february["warnings"][0]


def test_cost_blends_the_commitment_with_the_list_price(february):
    assert february["cost"] == pytest.approx(HOURS * (44 * 2 + 44 * 3 + 8 * 0.5))
    assert february["categories"]["insurance"]["cost"] == pytest.approx(8 * HOURS * 2.5)


def test_the_borrow_log(february):
    assert len(february["borrows"]) == NIGHTS
    assert february["borrows"][1] == {
        "team": "research",
        "borrow": "nightly",
        "pool": "chat",
        "gpus": 8,
        "requestedBy": "alice",
        "approvedBy": APPROVER,
        "start": "2026-02-02T00:00:00Z",
        "end": "2026-02-02T06:00:00Z",
        "reason": "Expired",
        "reclaimSeconds": 21,
        "lentGpuHours": 48,
        "burstPool": None,
    }
    assert [february["borrows"][2][field] for field in ("gpus", "lentGpuHours", "burstPool")] == [8, 30, "training"]


def test_what_was_lent_stands_beside_what_was_used(february):
    pools = {pool["pool"]: (pool["categories"]["lent"], pool["recoveredByLending"]) for pool in february["pools"]}
    assert [amount["gpuHours"] for amount in pools["chat"]] == pytest.approx([NIGHTS * 6 * 8, NIGHTS * 6 * 6])
    assert [amount["gpuHours"] for amount in pools["training"]] == [0, 0]


def test_findings(february):
    assert [(each["kind"], each["subject"]) for each in february["findings"]] == [
        ("StrandedReservation", "old-demo"),
        ("CommitmentEnding", "h100-2025"),
        ("CommitmentUnused", "a100"),
        ("FrequentBorrower", "research"),
        ("RecurringBurst", "rented"),
    ]
    assert "opened 28 times, 28 of them for team research, and ran 280 GPU-hours" in february["findings"][4]["message"]
    assert f"(44 × {H100}, eu-west-1, 12-month term) ends on 2026-04-01" in february["findings"][1]["message"]


@pytest.mark.parametrize(
    ("start", "end", "serving"),
    [
        pytest.param("02T05:55", "02T06:03", (8 * 5 + 24 * 3) / 60, id="edges between scrapes"),
        pytest.param("06T12:05", "06T13:05", 24, id="from within a restart"),
        pytest.param("09T08:00", "09T12:00", 4 * 24, id="from within an outage of Prometheus"),
        pytest.param("21T11:00", "21T13:00", 24, id="into an outage of the operator"),
    ],
)
def test_any_period(bulkhead, start, end, serving):
    found = json.loads(bulkhead("report", f"--from=2026-02-{start}", f"--to=2026-02-{end}", "-o", "json"))
    assert hours(found["teams"], "team")["serving"] == pytest.approx(serving, abs=1e-5)
    assert found["cost"] is None


@pytest.mark.parametrize("start", ["2026-01-15", "2025-04-01"], ids=["read daily", "read weekly"])
def test_series_that_come_and_go_between_two_readings(bulkhead, start):
    found = json.loads(bulkhead("report", f"--from={start}", "--to=2026-03-01", "--label=cluster=prod", "-o", "json"))
    assert found["categories"]["lent"]["gpuHours"] == pytest.approx(8 * 6 * (NIGHTS + 2))
    assert hours(found["workloads"], "workload")["fine-tune.v2"] == pytest.approx(6 * 6 * (NIGHTS + 2))


@pytest.mark.slow
def test_every_format_agrees_and_keeps_text_as_text(bulkhead, february):
    def report(output):
        return bulkhead("report", *FEBRUARY, "--prices=prices.csv", "-o", output)

    rows = list(csv.DictReader(io.StringIO(report("csv"))))
    assert sum(float(row["cost"]) for row in rows if row["section"] == "pool") == pytest.approx(february["cost"])
    assert {row["approvedBy"] for row in rows if row["section"] == "borrow"} == {f"'{APPROVER}"}
    text, page = report("text"), report("html")
    assert f"{february['cost']:,.2f}" in text
    assert f"{february['cost']:,.2f}" in page
    assert "155,088.00 was paid for 69,576 GPU-hours" in text
    assert f"No pod held the other {69_576 - 41_610:,} GPU-hours ({155_088 - 102_693:,.2f})" in text
    assert re.search(rf"^chat +{H100} +2.50 +21,312 +53,280.00$", text, re.MULTILINE)
    assert APPROVER in text
    assert "<b>" not in page


@pytest.mark.slow
def test_two_clusters_are_not_added_up(bulkhead):
    day = ("report", "--from=2026-01-31", "--to=2026-02-01")
    assert "--label cluster=prod" in bulkhead(*day, code=1)
    assert json.loads(bulkhead(*day, "--label=cluster=prod", "-o", "json"))["gpuHours"] == pytest.approx(96 * 24)
    assert "has no bulkhead_accounted_seconds_total" in bulkhead(*day, '--label=cluster=a"} \\', code=1)


def test_a_wrong_url(bulkhead):
    assert "did not answer as Prometheus does (HTTP 404)" in bulkhead("report", *FEBRUARY, url="URL/graphs", code=1)


@pytest.mark.slow
def test_the_mix_reads_its_history_from_prometheus(bulkhead):
    mix = (
        "size",
        "mix",
        "--reserved-price=2",
        "--on-demand-price=4",
        "--from=2026-02-01T00:10",
        "--to=2026-02-04T00:10",
    )
    assert f"the history holds {H100}, {L4}" in bulkhead(*mix, code=1)
    assert json.loads(bulkhead(*mix, "--step=10m", "--gpu-model=h100", "-o", "json"))["peakGpus"] == 64
    found = json.loads(bulkhead(*mix, "--step=10m", "--gpu-model=all", "-o", "json"))
    assert (found["hours"], found["peakGpus"], found["reservedGpus"], found["totalCost"]) == (72, 65, 65, 65 * 72 * 2)
    assert "several series" in bulkhead(*mix, "--query=bulkhead_gpus", code=1)
    assert "parse error" in bulkhead(*mix, "--query=sum(", code=1)
