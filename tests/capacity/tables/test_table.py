import bz2
import gzip
import io
import lzma
import sys
from fractions import Fraction

import duckdb
import pytest

from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Reading, read_table
from bulkhead.errors import BulkheadError

COLUMNS = [Column("time", ("timestamp",)), Column("gpu hours", units="h"), Column("owner", required=False)]
CLEAN = "time,gpu hours\n2024-02-01,1234\n2024-02-13,2.5\n"


@pytest.fixture
def table(tmp_path):
    def table(text, *columns, warn=print, **options):
        (tmp_path / "it's [1].csv").write_text(text)
        return read_table(tmp_path / "it's [1].csv", columns, Reading(**options), warn, limit=2**20)

    return table


@pytest.fixture
def read(tmp_path):
    def read(text, limit=2**20, warn=print, **options):
        path = tmp_path / "usage.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        rows = read_table(path, COLUMNS, Reading(**options), warn, limit=limit)
        return [(f"{row.timestamp('time'):%F}", row.number("gpu hours")) for row in rows]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,gpu_hours\n2024-02-01,1234\n2024-02-13,2.5\n",
        "\ufeffTimestamp ,GPU Hours (h)\r\n2024-02-01, 1234\r\n\r\n2024-02-13,2.5,\r\n,\r\n",
        "time,gpuHours\r2024-02-01,1234\r2024-02-13,2.5",
        "Usage, by time\n\n# exported today\ngpu-hours\ttime\n1234\t2024-02-01\n2.5\t2024-02-13\n",
        "sep=;\ntime;gpu hours\n01.02.2024;1.234\n13.02.2024;2,5\nTotal;1.236,5\n",
        'time,gpu hours\n01/02/2024,"1,234"\n13/02/2024,2.5\n',
        "```\n| time | gpu hours |\n|:---|---:|\n| 2024-02-01 | 1234 |\n| 2024-02-13 | 2.5 |\n```\n",
        "time,gpu hours\n2/1/2024,1234\ntime,gpu hours\n2/13/2024,2.5\n",
        'owner,   time,   gpu hours\n"a, b",   "2024-02-01",   1234, , \n"c\n\nd",   "2024-02-13",   2.5,""\n',
        '{"time": "2024-02-01", "used": {"gpu_hours": 1234}}\n{"Timestamp": "2024-02-13", "gpuHours": 2.5}',
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
)
def test_every_spelling_reads_the_same(read, text):
    assert read(text) == [("2024-02-01", 1234), ("2024-02-13", Fraction(5, 2))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,gpu hours\n", "no rows"),
        ("Report\ntime,cards\n2024-02-01,1\n", 'no column gpu hours.*"time", "cards"'),
        ("time,time,gpu hours\n", "two columns"),
        ("Report\ntime,gpu hours\n\n2024-02-01,n/a\n", 'line 4: gpu hours: "n/a" is not a number'),
        ("time,gpu hours\n2024-02-01\n", "line 2: gpu hours is empty"),
        ("time,gpu hours\n2024-02-01,2,5\n", "line 2: more cells"),
        ('time,gpu hours,owner\n2024-02-01,1,"a\n2024-02-02,1,b\n', "line 2: .*quotes"),
        ("time,gpu hours\n01/02/2024,1\n02/02/2024,1\n", "line 2: .*day first or month first"),
        ("time;gpu hours\n2024-02-01;1.234\n", "could be 1234"),
        ("time,gpu hours,é\n".encode("latin-1"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
        (b"PAR1 and no more", "usage.csv"),
        ("time,gpu hours (thousands)\n2024-02-01,1\n", "has a unit that is not read"),
        ('time,gpu hours,owner\n2024-02-01,1,"a\nb"\n2024-02-02,x,c\n', "line 4: gpu hours"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text)


def test_the_limit_holds_for_files_and_pipes(read, monkeypatch):
    text = "time,gpu hours\n" + "2024-02-01,1\n" * 10
    with pytest.raises(BulkheadError, match="limit of 100 bytes"):
        read(text, limit=100)
    with pytest.raises(BulkheadError, match="limit of 100 bytes"):
        read(gzip.compress(text.encode()), limit=100)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    with pytest.raises(BulkheadError, match="standard input is larger"):
        list(read_table("-", COLUMNS, Reading(), print, limit=100))


@pytest.mark.parametrize("text", ['n,m\n"2,000",1\n"1,093",1\n', "n;m\n2.000;1\n1.093;1\n"])
def test_counts_have_no_decimals(table, text):
    assert [row.whole("n") for row in table(text, Column("n"))] == [2000, 1093]


def test_a_grouped_count_shows_how_the_other_columns_are_written(table):
    [row] = table("n;x\n81.559;2.000\n", Column("n"), Column("x"))
    assert (row.whole("n"), row.number("x")) == (81_559, 2000)


def test_a_row_that_is_only_named_total_is_kept(table):
    text = "name,kind,gpus\ntotal,training,8\nTotal,,8\n"
    assert [row.line for row in table(text, Column("name"))] == [2]


@pytest.mark.parametrize("options", ["FORMAT parquet", "COMPRESSION zstd"])
def test_what_duckdb_writes_reads_the_same(read, tmp_path, options):
    rows = "VALUES (TIMESTAMP '2024-02-01', 1234.0), (TIMESTAMP '2024-02-13', 2.5)"
    duckdb.sql(f"COPY (FROM ({rows}) t(time, gpu_hours)) TO '{tmp_path}/out.zst' ({options})")
    assert read((tmp_path / "out.zst").read_bytes()) == read(CLEAN)


def test_a_flag_settles_dates_unless_the_file_contradicts_it(read):
    text = "time,gpu hours\n01/02/2024,1\n"
    assert [read(text, day_first=each)[0][0] for each in (True, False)] == ["2024-02-01", "2024-01-02"]
    with pytest.raises(BulkheadError, match=r"line 3: .* is not month first"):
        read(text + "13/02/2024,1\n", day_first=False)


def test_unlike_rows_are_merged_only_when_asked(table):
    text, columns = "n,Model\n1,a's\n2,b\n3,c\n", (Column("n"), Column("model", uniform=True))
    with pytest.raises(BulkheadError, match=r"3 values of Model: .*--where"):
        table(text, *columns)
    for wanted, kept in ((["a's"], [1]), (["b", "c"], [2, 3]), (["*"], [1, 2, 3])):
        assert [row.whole("n") for row in table(text, *columns, where=[f"MODEL={each}" for each in wanted])] == kept
    with pytest.raises(BulkheadError, match="no row whose model is d"):
        table(text, *columns, where=["model=d"])


def test_unused_columns_are_named(table):
    warnings = []
    table("n,notes,priority\n1,x,high\n", Column("n"), warn=warnings.append).warn_of_unused()
    assert [each.rpartition(": ")[2] for each in warnings] == ['"priority".']


@pytest.mark.parametrize("unit", ["milli", "x8", "steps", "quarters"])
def test_a_scale_in_a_heading_is_refused(read, unit):
    with pytest.raises(BulkheadError, match="has a unit that is not read"):
        read(f"time,gpu hours ({unit})\n2024-02-01,1\n")


@pytest.mark.parametrize(("remark", "warned"), [("PST", 1), ("dozens", 1), ("UTC", 0)])
def test_any_other_word_in_brackets_is_named(read, remark, warned):
    warnings = []
    read(f"time ({remark}),gpu hours (h)\n2024-02-01,1\n", warn=warnings.append)
    assert [f'"time ({remark})"' in each for each in warnings] == [True] * warned


def test_only_a_rows_own_identifier_goes_unmentioned(table):
    assert table("n,id,request_id,prepaid,parent_id\n1,2,3,4,5\n", Column("n")).unused == ["prepaid", "parent_id"]


def test_dates_in_both_orders_settle_nothing(read):
    with pytest.raises(BulkheadError, match=r"line 4.*day first or month first"):
        read("time,gpu hours\n13/01/2024,1\n01/14/2024,1\n01/02/2024,1\n")


def test_subtotals_are_not_rows(table):
    assert [row.line for row in table("name,gpus\na,8\nSubtotal,8\nb,8\nSub-total,8\n", Column("name"))] == [2, 4]
