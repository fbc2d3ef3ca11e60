import random
from collections import namedtuple
from fractions import Fraction

import numpy as np
import pytest

from bulkhead.capacity.sizing.inference.peak import explain_peak, find_peak
from bulkhead.capacity.sizing.inference.trace import SECOND, Trace, read_trace
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError

Request = namedtuple("Request", "at input_tokens output_tokens")


def trace_of(requests):
    return Trace(*np.array(requests).T, "s")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "trace").write_text(text)
        trace = read_trace(tmp_path / "trace", Reading(**options), print)
        return list(zip(trace.at - trace.at[0], trace.input_tokens, trace.output_tokens, strict=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-31 10:00:00.0000000,10,1\n2024-01-31 10:00:01.5,20,2\n",
        "Gateway log\n\nTime;Prompt Tokens;Completion Tokens\n31.01.2024 10:00:01,5;20;2\n31.01.2024 10:00:00;10;1\n",
        "time (ms),input_tokens,output_tokens\n0,10,1\n1500,20,2\n",
        "time,input_tokens,output_tokens\n31/Jan/2024:11:00:00 +0100,10,1\n2024-01-31T09:00:01.5000009-01:00,20,2\n",
        '{"created": 1706695200, "usage": {"prompt_tokens": 10, "completion_tokens": 1}}\n'
        '{"created": 1706695201.5, "usage": {"prompt_tokens": 20, "completion_tokens": 2}}\n',
        "arrival_s,input_tokens,output_tokens\n7,10,1\n8.5,20,2\n",
        "ts,input_tokens,output_tokens\n1706695200000,10,1\n1706695201500,20,2\n",
        '# exported today\n\n{"timestamp": 0, "input_length": 10, "output_length": 1}\n\n'
        '{"output_length": 2, "input_length": 20, "timestamp": 1500}',
        '[\n{"time": 1706695200, "promptTokens": 10, "outputTokens": 1},\n'
        '{"time": "2024-01-31T10:00:01.5Z", "promptTokens": "20", "outputTokens": 2.0}]',
    ],
)
def test_every_spelling_reads_the_same(read, text):
    assert read(text) == [(0, 10, 1), (1_500_000, 20, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "time_s,output_tokens\n0,\n1,10\n2,N/A\n3,20\n",
        '{"time_s": 0}\n{"time_s": 1, "output_tokens": 10}\n'
        '{"time_s": 2, "output_tokens": null}\n{"time_s": 3, "output_tokens": 20}\n',
    ],
)
def test_a_request_that_failed_is_still_demand(read, tmp_path, text):
    assert [tokens for _, *tokens in read(text)] == [[0, 15], [0, 10], [0, 15], [0, 20]]
    assert read_trace(tmp_path / "trace", Reading(), print).uncounted == 2


def test_a_cell_that_duckdb_cannot_convert_is_read_or_named(read):
    assert read('time_s,input_tokens\n0,"1,313"\n1 000.5,7\n') == [(0, 1313, 0), (1_000_500_000, 7, 0)]
    with pytest.raises(BulkheadError, match='line 3: input_tokens: "#DIV/0!" is not a number'):
        read("time,input_tokens\n2024-01-31 10:00:00,1\n1706695201,#DIV/0!\n")


@pytest.mark.parametrize(("rows", "width"), [(2500, 40_000), (2, 3_000_000)])
def test_a_log_may_hold_long_prompts(read, rows, width):
    lines = (f'{{"time_s": {n}, "usage": null, "prompt": "{"x" * width}"}}\n' for n in range(rows))
    assert read("".join(lines) + '{"time_s": 5000, "usage": {"prompt_tokens": 7}}')[-1] == (5000 * SECOND, 7, 0)


def test_offsets_need_a_unit(read):
    with pytest.raises(BulkheadError, match=r"line 2: .*--time-unit"):
        read("timestamp\n0\n2\n")
    assert read("timestamp\n0\n2\n", time_unit="ms") == [(0, 0, 0), (2000, 0, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[]", "no records"),
        ("time,requests\n2024-01-31,500\n", "one row a request"),
        ("time\n2024-01-31\n2024-01-31\n", "the same time"),
        ("time\n2024-01-31\n1970-01-01\n", "more than a year"),
        ("time,input tokens\n2024-01-31,-4\n", "line 2: input tokens"),
        ('{"time": "2024-01-31"}\n{"when": 1}\n', "line 2: time is empty"),
        ("time_s,model\n0,big\n1,small\n", "2 values of model.*--where model=big"),
        ("time_s,cluster_id\n0,east\n1,west\n", "2 values of cluster_id"),
        ("time_s,chat\n0,300\n60,350\n120,310\n300,20\n", "evenly spaced.*--rate-column"),
        ("time_s,qps,rpm\n0,1,60\n60,1,60\n", "several rates"),
        ("time_s,sum(rate(requests_total[5m])) * 60\n0,1\n60,1\n", "unit is not understood"),
        ("time_s,qps\n0,1 GB/fortnight\n60,1\n", "unit is not understood"),
        ("time (months),input tokens\n0,1\n1,1\n", "has a unit"),
        ("time_s,input tokens (k)\n0,1\n1,1\n", "has a unit"),
        ('{"time": "2024-01-31"}\n{"time": \n', "line 2: not valid JSON"),
        ("[1, 2]\n", "no column timestamp"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text)


@pytest.mark.parametrize("seed", range(20))
def test_the_peak_is_that_of_the_busiest_of_all_windows(seed):
    dice = random.Random(seed)
    requests = sorted(Request(dice.randrange(100) * SECOND, dice.randrange(99), dice.randrange(9)) for _ in range(60))
    windows = [[each for each in requests if 0 <= each.at - start * SECOND < 10 * SECOND] for start in range(100)]
    peak = find_peak(trace_of(requests), Fraction(10))
    assert peak.requests == max(map(len, windows))
    assert peak.input_tokens == max(sum(each.input_tokens for each in window) for window in windows)
    assert peak.output_tokens == max(sum(each.output_tokens for each in window) for window in windows)


def test_a_trace_shorter_than_the_window_is_not_diluted():
    ten_a_second = [Request(n * SECOND // 10, 0, 0) for n in range(50)]
    assert find_peak(trace_of(ten_a_second), Fraction(60)).qps == 10


@pytest.mark.parametrize(("gap", "doubted"), [(60 * SECOND, True), (SECOND // 10, False)])
def test_samples_of_a_metric_are_not_taken_for_requests_in_silence(gap, doubted):
    working = Working()
    explain_peak(trace_of([Request(n * gap, 0, 0) for n in range(20)]), Fraction(60), working)
    assert any("exactly 60 s apart" in each for each in working.warnings) is doubted


@pytest.mark.parametrize(
    ("heading", "cell", "options"),
    [
        ("sum(rate(vllm:request_success_total[5m]))", "500", {}),
        ("QPS", "500", {}),
        ("requests per minute", "30000", {}),
        ("Requests (per hour)", "1800000", {}),
        ("rpm", "30K", {}),
        ("QPS", "0.50 K", {}),
        ("requests per hour", "1.80 Mil", {}),
        ("chat", "30000 req/min", {"rate_column": "chat"}),
        ("meta-llama/Llama-3-8B", "500 req/s", {"rate_column": "meta-llama/Llama-3-8B"}),
    ],
)
def test_a_series_of_rates_peaks_at_its_highest_sample(tmp_path, heading, cell, options):
    (tmp_path / "rates").write_text(f"Time,{heading}\n2027-01-01,\n2027-01-02,{cell}\n2027-01-03,{cell}\n")
    assert explain_peak(read_trace(tmp_path / "rates", Reading(**options), print), Fraction(60), Working()).qps == 500


def test_one_model_is_chosen_and_unused_columns_are_named(tmp_path):
    (tmp_path / "trace").write_text("time_s,model,status\n0,a,200\n1,b,200\n 2,a,429\n")
    working = Working()
    trace = read_trace(tmp_path / "trace", Reading(where=["model=a"]), working.warn)
    assert list(trace.at) == [0, 2 * SECOND]
    assert '"status"' in working.warnings[0]


@pytest.mark.parametrize(
    ("headings", "message"),
    [
        ("num_model_requests,input_tokens", "suggests totals"),
        ("api_requests,prompt_tokens", "suggests totals"),
        ("sum(rate(vllm:request_prompt_tokens_sum[5m])),other", "evenly spaced"),
    ],
)
def test_totals_and_rates_of_tokens_are_not_requests(read, headings, message):
    with pytest.raises(BulkheadError, match=message):
        read(f"time,{headings}\n" + "".join(f"{1_793_610_000 + 60 * n},500,900\n" for n in range(5)))


@pytest.mark.parametrize(
    "text",
    [
        "time_s;input_tokens\n0;2\n1,5;1.313\n",
        "time,input_tokens\n2024-01-31 10:00:00+00,2.0\n2024-01-31 11:00:01.5+0100,1313.0\n",
        "time,input_tokens\n2024-01-31 10:00:00 UTC,2\n2024-01-31 10:00:01.5 UTC,1313\n",
    ],
)
def test_duckdb_converts_only_cells_that_are_plain_throughout(read, text):
    assert read(text) == [(0, 2, 0), (1_500_000, 1313, 0)]


@pytest.mark.parametrize("tokens", ["-5", "2.5"])
def test_a_count_of_tokens_is_not_rounded(read, tokens):
    with pytest.raises(BulkheadError, match=r"line 3: .* not a whole number"):
        read(f"time_s,input_tokens\n0,2\n1,{tokens}\n")


@pytest.mark.parametrize(
    ("where", "peak", "warned"), [([], 100, "left out"), (["app=a"], 200, "added"), (["pod=*"], 200, None)]
)
def test_rates_of_one_time_are_not_merged_unsaid(tmp_path, where, peak, warned):
    (tmp_path / "rates").write_text("time_s,app,pod,qps\n0,a,x,100\n0,a,y,100\n60,a,x,50\n")
    warnings = []
    series = read_trace(tmp_path / "rates", Reading(where=where), warnings.append)
    assert series.samples[0][1] == peak
    assert [warned in each for each in warnings if "another row" in each] == [True] * bool(warned)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,Time\n2026-11-02,23:59:00\n2026-11-03,0:01:00\n", {}),
        ("Date,Time\n2026-11-02 00:00:00,11:59 PM\n2026-11-03 00:00:00,12:01 AM\n", {}),
        ("Start date;Start time\n30/11/2026;23:59\n01/12/2026;00:01\n", {}),
        ("Tag;Uhr\n02.11.2026;23:59\n03.11.2026;00:01\n", {"date_column": "Tag", "time_column": "Uhr"}),
        ("date,timestamp\n2026-11-02,2026-11-02 23:59:00\n2026-11-02,2026-11-03 00:01:00\n", {}),
        ("gmt_create,time\n2026-11-02 09:00:01,7\n2026-11-02 09:02:01,7\n", {"time_column": "gmt_create"}),
        ("arrivalMs\n0\n120000\n", {}),
        ("time (min)\n0\n2\n", {}),
    ],
)
def test_times_in_two_columns_or_under_other_headings(read, text, options):
    assert read(text, **options) == [(0, 0, 0), (120 * SECOND, 0, 0)]
