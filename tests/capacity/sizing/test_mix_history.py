"""Usage histories: what is read, what is a gap, and what is warned of."""

from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.mix.history import history_of, read_samples
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError

T0 = 1_798_761_600  # 2027-01-01
FORTNIGHT = {T0 + 3600 * hour: 10 for hour in range(14 * 24)}


@pytest.fixture
def read(tmp_path):
    def read(text, columns=(), sum_repeats=False, **options):
        (tmp_path / "usage.csv").write_text(text, encoding="utf-8")
        return read_samples(tmp_path / "usage.csv", Reading(gpus_column=columns, **options), Working(), sum_repeats)

    return read


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,gpus\n2027-01-01 00:00,1200\n2027-01-01 01:00,2.5\n", {}),
        ("Usage\nDate;GPUs\n01.01.2027 01:00;2,5\n01.01.2027 00:00;1.200\n;\n", {}),
        ("Time,gpus\n1798761600000,1200\n1798765200000,2.5\n1798765200000,2.5\n1798768800000,NaN\n", {}),
        ("time,a,b\n2027-01-01 00:00,1000,200\n2027-01-01 01:00,2,0.5\n", {"columns": ["a", "b"]}),
        ("time,gpus\n2027-01-01 00:00,600\n2027-01-01 00:00,600\n2027-01-01 01:00,2.5\n", {"sum_repeats": True}),
        ("when,gpus\n2027-01-01T01:00+01:00,1200\n2027-01-01T01:00Z,2.5\n", {"time_column": "When"}),
        ('sep=,\n"Time","gpus"\n2027-01-01 00:00:00,1.20 K\n2027-01-01 01:00:00,2.50\n', {}),
        ("Date,Hour,gpus\n2027-01-01,0,1200\n2027-01-01,1,2.5\n", {}),
        ("Date,Hour,gpus\n2027-01-01 00:00,0,1200\n2027-01-01 01:00,1,2.5\n", {}),
        ("time,gpus,sku\n2027-01-01,1200,H100 SXM\n2027-01-01 01:00,2.5,NVIDIA-H100-80GB-HBM3\n", {}),
        ("time,a,b\n2027-01-01 00:00,1000,200\n2027-01-01 01:00,2.5,\n", {"columns": ["a", "b"]}),
        ('"Time","sum(bulkhead_gpus)"\n2027-01-01 00:00,1200\n2027-01-01 01:00,2.5\n', {}),
        ("time,gpus,sku\n2027-01-01,1200,A\n2027-01-01,9,B\n2027-01-01 01:00,2.5,A\n", {"where": ["sku=A"]}),
    ],
)
def test_spellings_of_one_history(read, text, options):
    assert read(text, **options) == {T0: 1200, T0 + 3600: Fraction(5, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,gpus\n2027-01-01,1\n2027-01-01,2\n", "line 3: .* --sum-repeats"),
        ("time,gpus\n2027-01-01,-1\n", "line 2: gpus is -1"),
        ("time,cards\n2027-01-01,1\n", 'no column gpus.*"cards".*--gpus-column'),
        ("time,gpus\n2027-01-01,\n", "no number of GPUs"),
        ("time,gpus\n2027-01-01,1\n", "fewer than two samples"),
        ("time,gpus\n2027-01-01,0\n2027-01-02,0\n", "no GPU in use"),
        ("time,gpu type,gpus\n2027-01-01,H100,1\n2027-01-02,L4,1\n", "2 values of gpu type"),
        ("time,gpus (%)\n2027-01-01,1\n", "has a unit"),
        ("time,avg(DCGM_FI_DEV_GPU_UTIL)\n2027-01-01,1\n", "no column gpus"),
    ],
)
def test_bad_histories(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        history_of(read(text), Working())


def test_a_history_that_counts_hours(read):
    assert read("Hour,gpus\n0,4\n1,8\n") == {0: 4, 3600: 8}


def test_a_fortnight_is_enough_and_an_hour_less_is_not():
    working = Working()
    assert history_of(FORTNIGHT, working).hours == 336
    assert working.warnings == []
    history_of(dict(list(FORTNIGHT.items())[1:]), working)
    assert "less than a fortnight" in working.warnings[0]


def test_a_gap_is_left_out_and_not_taken_for_zero():
    working = Working()
    known = history_of(FORTNIGHT | {T0 + 3600 * 340: 10}, working)
    assert (known.hours, known.curve.mean) == (337, 10)
    assert "1 gap, 4 h in all (1.2%); the longest is 4 h from 2027-01-15 00:00" in working.warnings[0]


def test_zeros_count_unless_they_are_called_gaps():
    samples, working = FORTNIGHT | {T0 + 3600: 0}, Working()
    assert history_of(samples, working).curve.mean == Fraction(3350, 336)
    assert "--zeros-are-gaps" in working.warnings[0]
    assert history_of(samples, Working(), zeros_are_gaps=True).curve.mean == 10


@pytest.mark.parametrize("heading", ["gpu nodes", "gpu_milli", "milligpus", "gpu_minutes", "gpu_hours"])
def test_a_column_in_another_unit_is_not_taken_for_gpus(read, heading):
    with pytest.raises(BulkheadError, match="does not count GPUs in use"):
        read(f"time,{heading}\n2027-01-01,24\n2027-01-02,48\n", [heading])


def test_gpu_hours_of_each_hour_are_gpus(read):
    assert read("time,gpu_hours\n2027-01-01 00:00,2\n2027-01-01 01:00,3\n", ["gpu_hours"]) == {T0: 2, T0 + 3600: 3}


def test_idle_gpus_are_not_taken_for_demand(read):
    with pytest.raises(BulkheadError, match="has no column gpus"):
        read("time,idle gpus\n2027-01-01,1\n")


def test_the_models_of_a_dcgm_export_are_not_added_up(read):
    with pytest.raises(BulkheadError, match="--where modelName=H100"):
        read("time,gpus,modelName\n2027-01-01,8,H100\n2027-01-01,4,L4\n", sum_repeats=True)
