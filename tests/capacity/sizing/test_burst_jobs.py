"""Job lists as people write them."""

from datetime import UTC, datetime
from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.burst.jobs import MAX_JOBS, Job, read_jobs
from bulkhead.capacity.sizing.burst.units import gigabytes, gigabytes_a_second
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError

HEADER = "name,gpus,hours,earliest start,deadline\n"


@pytest.fixture
def read(tmp_path):
    def read(text, start=None, max_wait=None, warn=print, **options):
        (tmp_path / "jobs.csv").write_text(text, encoding="utf-8")
        return read_jobs(tmp_path / "jobs.csv", Reading(**options), warn, "research", start, max_wait=max_wait)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "name,gpus,hours,deadline,must finish,checkpoint gb\ntune,16,1.5,48,yes,1200\n",
        "Q1\n\nJob;GPU count;Duration (min);Due;Must-Finish;Checkpoint (TB)\r\ntune;16;90;2d;TRUE;1,2\r\n;;;;;\r\n",
        "name,gpus,duration,earliest_start,deadline,mustFinish,checkpointSize\ntune,16.0,1h30m,,2 days,x,1.2 TB\n",
        "name,gpus,hours,start,deadline,must finish,checkpoint\ntune,16,1:30:00,13/01/2027,15 Jan 2027,1,1200GB\n",
        "name,gpus,hours,start,deadline,must finish,checkpoint\ntune,16,1.5,2027-01-13T01+01:00,Jan 15 2027,y,1200\n",
        "name,gpus,hours,start (UTC),deadline (UTC),must finish,checkpoint\ntune,16,1.5,1799798400,20270115,y,1200\n",
    ],
)
def test_spellings_of_one_job(read, text):
    assert read(text).jobs == (Job("tune", 16, 5400, 0, 172_800, must_finish=True, checkpoint_gb=Fraction(1200)),)


@pytest.mark.parametrize("text", ["gpus,hours,deadline\n1,1,50000000s\n", "gpus,hours,deadline (s)\n1,1,50000000\n"])
def test_many_seconds_are_no_date(read, text):
    assert read(text).jobs[0].deadline == 50_000_000


def test_no_job_starts_before_the_start(read):
    listed = read(HEADER + "a,1,1,2027-01-01,2027-01-03\nb,1,1,6,2027-01-03\n", datetime(2027, 1, 2, tzinfo=UTC))
    assert [(job.earliest, job.deadline) for job in listed.jobs] == [(0, 86_400), (21_600, 86_400)]
    assert listed.when(21_600) == "2027-01-02 06:00"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,8,10,5,14", "line 2: a runs for 10 h, but has 9 h"),
        ("a,8,0,0,14", "runs for no time"),
        ("a,-8,1,0,14", "line 2: gpus"),
        ("a,0.5,1,0,14", "not a whole number"),
        ("a,8,soon,0,14", "not a duration"),
        ("a,8,1,,2027-01-03", "--start"),
        ("a,8,1,2027-01-01,48", "--start"),
        ("a,8,1,01/02/2027,03/02/2027", "day first or month first"),
        ("a,8,1,46391,46395.5", "If a spreadsheet wrote it"),
        ("a,8,1,0,999999", "ten years"),
        ("a,99999,1,0,9", "the limit is 32,768"),
        pytest.param("a,1,1,0,9\n" * (MAX_JOBS + 1), "more than 50,000 jobs", id="too many"),
    ],
)
def test_bad_rows(read, rows, message):
    with pytest.raises(BulkheadError, match=message):
        read(HEADER + rows)


def test_units():
    assert [gigabytes(each) for each in ("500", "500 mb", "1Gi")] == [500, Fraction(1, 2), Fraction(2**30, 10**9)]
    assert {gigabytes_a_second(each) for each in ("2", "2GB/s", "2000MB/s", "16Gbps", "16Gb/s", "16 Gbit/s")} == {2}
    for bad in ("fast", "-1", "0", ""):
        with pytest.raises(BulkheadError):
            gigabytes_a_second(bad)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodes,gpus per node,hours,deadline\n4,8,1,9", {"gpus": 32, "nodes": 4}),
        ("nodes,GPUs (per node),hours,deadline\n4,2,1,9", {"gpus": 8, "nodes": 4}),
        ("nodes,total gpus,hours,deadline\n4,8,1,9", {"gpus": 8, "nodes": 4}),
        ("nodes,gpus,hours,deadline\n4,32,1,9", {"gpus": 32, "nodes": 4}),
        ("gpus,hours,deadline\n8,1:30,9", {"seconds": 5400}),
        ("gpus,duration (min),deadline\n8,1:30,9", {"seconds": 90}),
        ("gpu type,gpus,hours,deadline\nL4,1,1,9", {"model": "L4"}),
        ("name,gpus,hours,deadline,depends on\nz,1,1,9,a b; c d\na b,1,1,9,", {"after": ("a b", "c", "d")}),
    ],
)
def test_what_a_job_asks_for(read, text, expected):
    first = read(text).jobs[0]
    assert {name: getattr(first, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes,gpus,hours,deadline\n4,8,1,9", "8 in all or 32"),
        ("gpus per node,hours,deadline\n8,1,9", "needs a number of nodes"),
        ("gpus,duration,deadline\n8,1:30,9", "hours or minutes"),
        ("gpus,duration (months),deadline\n8,1,9", "has a unit"),
    ],
)
def test_a_job_with_two_readings_is_refused(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text)


def test_slurms_accounting(read):
    warnings = []
    listed = read(
        "JobID|JobName|Account|AllocTRES|Submit|Start|End|Elapsed|State\n"
        "101|ft|vision|cpu=96,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=9,node=2|2026-11-02T08:00:00|"
        "2026-11-02T09:00:00|2026-11-03T11:00:00|1-02:00:00|COMPLETED\n"
        "101.batch|batch|vision|gres/gpu=8,node=1|2026-11-02T09:00:00|2026-11-02T09:00:00|Unknown|1-02:00:00|FAILED\n"
        "102|queued|vision||2026-11-02T08:00:00|Unknown|Unknown|00:00:00|PENDING\n",
        warn=warnings.append,
    )
    assert listed.jobs == (Job("ft", 16, 26 * 3600, 0, 27 * 3600, team="vision", nodes=2, model="a100"),)
    never_ran, due, unused = warnings
    assert ("1 job that never ran" in never_ran, "when it really ended" in due, '"State"' in unused) == (True,) * 3


def test_the_jobs_of_two_clusters_do_not_share_a_pool(read):
    text = "name,gpus,hours,deadline,cluster\na,4,2,2,eu\nb,4,2,2,us\n"
    with pytest.raises(BulkheadError, match="--where cluster=eu"):
        read(text)
    assert [job.name for job in read(text, where="cluster=us").jobs] == ["b"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("job_id,submit_time,num_gpu,run_s\n1,0,8,7200\n2,45000,4,3600\n3,50000,4,0", {}),
        ("job_id,submit_time,num_gpu,duration\n1,0,8,7200\n2,45000,4,3600", {"time_unit": "s"}),
        ("job_id,submit_time,num_gpu,run_s\n1,1799798400,8,7200\n2,1799843400,4,3600", {}),
        ("id,Submit date,Submit time,gpus,runtime\n1,2027-01-04,12:00,8,2h\n2,2027-01-05,0:30,4,1:00:00", {}),
        ("id,a,b,c (min)\n1,0,8,120\n2,750,4,60", {"time_column": "a", "gpus_column": "b", "duration_column": "c"}),
    ],
)
@pytest.mark.parametrize("wait", [None, 600])
def test_a_job_of_a_history_starts_within_the_wait_allowed(read, text, options, wait):
    found = [(job.gpus, job.earliest, job.deadline - (wait or 0)) for job in read(text, max_wait=wait, **options).jobs]
    assert found == [(8, 0, 7200), (4, 45_000, 48_600)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit_time,num_gpu,duration\n0,8,164", "duration is 164, with no unit. Pass --time-unit"),
        ("submit_time,cards,took\n0,8,164", "--gpus-column HEADING and --duration-column HEADING"),
        ("gpus,hours,Frist\n8,1,9", "no column deadline.*--deadline-column"),
    ],
)
def test_the_error_names_the_flag_that_reads_a_history(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text)
