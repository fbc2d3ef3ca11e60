import json
from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.inference.capacity import capacity_at, token_factor
from bulkhead.capacity.sizing.inference.slo import Metric, parse_objective
from bulkhead.capacity.sizing.inference.sweep import of_one_length, read_sweep
from bulkhead.capacity.sizing.inference.tokens import Lengths
from bulkhead.capacity.sizing.steps import Working
from bulkhead.errors import BulkheadError


def stage(rate, served=None, ttft=100, **more):
    """One result of vLLM's serving benchmark."""
    return {
        "request_rate": rate,
        "request_throughput": served or rate,
        "num_prompts": 1000,
        "completed": 1000,
        "total_input_tokens": 200_000,
        "total_output_tokens": 50_000,
        "p99_ttft_ms": ttft,
        **more,
    }


def clients(number, served):
    return stage("inf", served, max_concurrency=number)


@pytest.fixture
def judge(tmp_path):
    def judge(stages, slo="p99=200ms", metric=Metric.TTFT):
        (tmp_path / "sweep.json").write_text("\n".join(map(json.dumps, stages)))
        working = Working()
        return capacity_at(read_sweep([tmp_path]), [parse_objective(metric, slo)], working).chosen, working.warnings

    return judge


@pytest.mark.parametrize(
    ("stages", "qps", "warning"),
    [
        pytest.param([stage(30, ttft=201), stage(10), stage(20, ttft=200)], 20, None, id="the SLO is inclusive"),
        pytest.param([stage(10), stage(20, 18)], 10, None, id="flat latency past saturation"),
        pytest.param([stage(10), stage("inf", 25)], 10, None, id="all at once"),
        pytest.param([stage(10), stage(20, completed=980)], 10, None, id="failed requests"),
        pytest.param([stage(10, 10.4)], 10, "may do more", id="never above the rate asked"),
        pytest.param([stage(10, 9.25, mean_tpot_ms=100)], 9.25, "may do more", id="the last answers take time"),
        pytest.param([stage(10), stage(20, 15, mean_tpot_ms=900)], 10, None, id="but only so much"),
        pytest.param([stage(1, ttft=900), stage(10), stage(20, 12)], 10, "warm-up", id="a cold start"),
        pytest.param([stage(10), stage(20, ttft=900), stage(30)], 10, "passes above", id="a lucky stage"),
        pytest.param([stage(10), stage(20), stage(20, ttft=900)], 10, "passes above", id="two runs disagree"),
        pytest.param([clients(8, 10), clients(16, 18), clients(64, 17)], 18, "fixed number", id="a plateau"),
    ],
)
def test_capacity(judge, stages, qps, warning):
    chosen, warnings = judge(stages)
    assert chosen.qps == qps
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_no_stage_meets_the_slo(judge):
    with pytest.raises(BulkheadError, match=r"(?s)no stage .*10 req/s.*300 ms; misses TTFT p99.*relax the SLO"):
        judge([stage(10, ttft=300)])


def test_a_missing_percentile_is_computed_or_bounded_and_never_guessed(judge):
    detailed = stage(10, ttft=900, ttfts=[n / 1000 for n in range(1, 101)], itls=[[0.01, 0.03]], output_lens=[3])
    assert judge([detailed], "p95=1s")[0].latencies == (Fraction(95, 1000),)
    assert judge([detailed], "p95=1s", Metric.TPOT)[0].latencies == (Fraction(20, 1000),)
    chosen, warnings = judge([stage(10, median_ttft_ms=5)], "p95=1s")
    assert chosen.latencies == (Fraction(1, 10),)
    assert "its p99" in warnings[0]
    with pytest.raises(BulkheadError, match=r"does not report TTFT p99\.9"):
        judge([stage(10)], "p99.9=1s")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"hello": 1}], "holds no benchmark stage"),
        ([stage(1, model_id="a"), stage(2, model_id="b")], "mixes model a and model b"),
        ([stage(1, tp="2"), stage(2, tensor_parallel_size=4)], "mixes TP 2 and TP 4"),
        ([stage(1, gpu="H100"), stage(2, gpu="L4")], "mixes GPU h100 and GPU l4"),
        ([stage(1, ttft=float("nan"))], "p99_ttft_ms"),
        ([stage(1, ttfts=["soon"])], "must hold numbers"),
        ([stage(1)] * 1001, "limit of 1000"),
    ],
)
def test_a_bad_sweep(judge, stages, message):
    with pytest.raises(BulkheadError, match=message):
        judge(stages)


@pytest.mark.parametrize(
    ("tokens", "factor", "warning"),
    [
        ((200, 50), 1, None),
        ((800, 100), 4, "divided by 4"),
        ((100, 150), 3, "divided by 3"),
        ((100, 25), 1, "never scaled up"),
        ((0, 0), 1, "lacks token counts"),
    ],
)
def test_token_mix(judge, tokens, factor, warning):
    working = Working()
    assert token_factor(judge([stage(10)])[0].stage.tokens, Lengths(*map(Fraction, tokens)), working) == factor
    assert [warning in each for each in working.warnings] == ([True] if warning else [])


def test_stages_that_differ_only_by_chance_or_by_failing_are_one_sweep(tmp_path):
    few = stage(1, num_prompts=10, completed=10, total_input_tokens=3000, total_output_tokens=400)
    stages = [few, stage(10), stage(20, total_output_tokens=45_000), stage(30, completed=0)]
    (tmp_path / "sweep.json").write_text(json.dumps(stages))
    assert len(of_one_length(read_sweep([tmp_path]), None, Working())) == 4
