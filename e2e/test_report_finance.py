"""What finance reads, from one made-up day in a real Prometheus that also scrapes engines, DCGM and kube-state-metrics.

The pools hold 2,688 hours of H100 and 192 of L4. Chat serves on 24 GPUs by day and 8 by night, of 32 and a spare of 8.
"""

import csv
import io
import json
import re
from collections import Counter

import pytest
from typer.testing import CliRunner

from bulkhead.capacity.report.prometheus import selector
from bulkhead.cli.report import app
from bulkhead.errors import BulkheadError
from e2e.prometheus import serve

T0, STEP, DAY = 1_793_577_600, 300, 86_400  # 2026-11-02
H100, L4 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-L4"
LISTED = f"sku,price\n{H100},USD 2\n{L4},1\n"
CONTRACTS = "name,sku,price,gpus,start,term\n"


def rates(second):
    """How much each counter grows in this second."""
    serving = 8 if second % DAY < DAY / 2 else 24
    pools = {
        ("chat", "inference", H100): {"serving": serving, "idle": 32 - serving, "spare": 8},
        ("training", "burst", H100): {"training": 48, "idle": 16},
        ("reserve", "strategic", H100): {"idle": 8},
        ("search", "inference", L4): {"serving": 8},
    }
    held = {
        ("chat", H100, "chat", "llama", "serving"): serving - 4,
        ("chat", H100, "chat", "llama-guard", "serving"): 4,
        ("training", H100, "research", "pretrain", "training"): 36,
        ("training", H100, "data", "dedupe", "training"): 12,
        ("search", L4, "search", "embed", "serving"): 8,
    }
    yield "bulkhead_accounted_seconds_total", {}, 1
    for pool, states in pools.items():
        for state, gpus in states.items():
            labels = dict(zip(("pool", "class", "product", "state"), (*pool, state), strict=True))
            yield "bulkhead_pool_gpu_seconds_total", labels, gpus
    for key, gpus in held.items():
        labels = dict(zip(("pool", "product", "namespace", "workload", "use"), key, strict=True))
        yield "bulkhead_gpu_seconds_total", labels, gpus
    engines = [  # the engine, its labels, and its prompt and generated tokens a second
        ("vllm", {"pod": "llama-5d9f-aaaaa", "model_name": "llama"}, 1500, 500),
        ("vllm", {"pod": "llama-5d9f-aaaaa", "model_name": "llama", "job": "again"}, 1500, 500),
        ("vllm", {"pod": "llama-5d9f-bbbbb", "model_name": "llama"}, 1500, 500),
        ("vllm", {"pod": "llama-5d9f-aaaaa", "model_name": "llama", "cluster": "other"}, 9999, 9999),
        ("sglang", {"pod": "llama-guard-0", "model_name": "guard"}, 900, 100),
        ("vllm", {"pod": "outside-0", "model_name": "outside"}, 1, 1),
    ]
    for engine, own, prompt, generated in engines:
        labels = {"namespace": "chat"} | own
        yield f"{engine}:prompt_tokens_total", labels, prompt
        yield f"{engine}:generation_tokens_total", labels, generated
        for edge, requests in {"0.25": 90, "0.5": 98, "1.0": 100, "+Inf": 100}.items():
            yield f"{engine}:time_to_first_token_seconds_bucket", labels | {"le": edge}, requests


def gauges(second):
    yield "bulkhead_gpus", {"pool": "chat", "state": "serving"}, 8 if second % DAY < DAY / 2 else 24
    exporter = {"namespace": "gpu-operator"}
    yield "DCGM_FI_DEV_GPU_UTIL", exporter, 0
    yield "DCGM_FI_DEV_GPU_UTIL", exporter | {"exported_namespace": "research", "gpu": "0"}, 90
    yield "DCGM_FI_DEV_GPU_UTIL", exporter | {"exported_namespace": "research", "gpu": "1"}, 70
    yield "DCGM_FI_PROF_GR_ENGINE_ACTIVE", {"namespace": "search"}, 0.25
    centres = {"chat": "product", "search": "product", "research": "science" if second > DAY / 4 else "old"}
    for namespace, centre in centres.items():
        yield "kube_namespace_labels", {"namespace": namespace, "label_example_com_cost_centre": centre}, 1


def history():
    totals, lines = Counter(), []
    for second in range(-DAY, DAY + STEP + 1, STEP):
        now = {selector(name, {"cluster": "prod"} | labels): value for name, labels, value in gauges(second - 1)}
        for name, labels, rate in rates(second - 1):
            if name.startswith("bulkhead") or second >= -STEP:
                totals[selector(name, {"cluster": "prod"} | labels)] += rate * STEP
        if second == DAY // 2:
            totals[next(name for name in totals if "bbbbb" in name)] = 1500 * STEP  # An engine restarts.
        lines += (f"{name} {value} {T0 + second}" for name, value in (now | totals).items())
    return "\n".join([*lines, "# EOF\n"])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with serve(folder, history()) as server:

        def run(*flags, prices=LISTED, output="json"):
            (folder / "prices.csv").write_text(prices, encoding="utf-8")
            usual = [f"--prometheus={server.url}", "--from=2026-11-02", "--to=2026-11-03", f"--output={output}"]
            priced = [f"--prices={folder / 'prices.csv'}"] * bool(prices)
            said = CliRunner().invoke(app, [*usual, *priced, *flags], catch_exceptions=False).stdout
            return json.loads(said) if output == "json" else said

        yield run


def costs(entries, key):
    return {each[key]: each["cost"] for each in entries}


@pytest.mark.parametrize(
    ("prices", "flags", "paid"),
    [
        (f"sku,Price (per node-hour)\n{H100},27.20\n{L4},9.60", ["--gpus-per-node=8"], 9369.6),
        ("sku,price\nH100,3.40\n,1.20", [], 9369.6),
        (f"sku,region,price\n{H100},us,3.40\n{H100},eu,3.90\n,,1.20", ["--region=us"], 9369.6),
        (f"{CONTRACTS}old,{H100},0.90,200,2023-01-01,12\nnew,{H100},2.10,64,2026-02-01,36\n,{L4},1.20", [], 5875.2),
        (f"{CONTRACTS}c,{H100},2.10,256,2026-02-01,36\n,,1.20", [], 13_132.8),
    ],
    ids=["a node's price", "a short SKU", "a region", "an expired contract", "too large a commitment"],
)
def test_the_headline_is_what_was_paid(report, prices, flags, paid):
    found = report(*flags, "--charge-out", prices=prices)
    assert found["paid"]["cost"] == pytest.approx(paid)
    assert found["cost"] + found["unusedCommitments"]["cost"] == pytest.approx(paid)
    assert sum(each["cost"] for each in found["charges"]) == pytest.approx(paid)
    assert f"{paid:,.2f} was paid" in report(*flags, prices=prices, output="text").splitlines()[-1]


def test_idle_hours_up_to_the_peak_are_insurance(report):
    found = report()
    assert found["offPeakInsurance"] == {"gpuHours": 16 * 12, "cost": 2 * 16 * 12}
    assert found["waste"]["gpuHours"] == (8 + 16) * 24
    assert found["categories"]["idle"]["gpuHours"] == 16 * 12 + (8 + 16) * 24
    assert found["categories"]["insurance"]["gpuHours"] == 8 * 24
    assert {each["pool"]: each["waste"]["gpuHours"] for each in found["pools"]}["chat"] == 8 * 24


def test_the_headline_figures_add_up(report):
    page = report(prices=f"{CONTRACTS}c,{H100},2.10,256,2026-02-01,36\n,,1.20", output="html")
    paid, *parts = (float(each.replace(",", "")) for each in re.findall("<dd>(.*?)</dd>", page))
    assert sum(parts) == pytest.approx(paid)


def test_a_column_that_is_not_used_is_named_and_a_flag_settles_dates(report):
    prices = "price,gpus,end,discount\n1,200,01/12/2026,10%\n2,,,\n"
    assert report("--day-first", prices=prices)["paid"]["cost"] == pytest.approx(200 * 24)
    found = report("--month-first", prices=prices)
    assert found["paid"]["cost"] == pytest.approx(2 * 2880)
    assert any('no effect on the answer: "discount"' in each for each in found["warnings"])


def test_charging_out_and_grouping(report):
    found = report("--charge-out", "--group-by=example.com/costCentre")
    held = {"chat": 2 * 16 * 24, "research": 2 * 36 * 24, "data": 2 * 12 * 24, "search": 8 * 24}
    pools = {"chat": 2 * 40 * 24, "research": 2 * 48 * 24, "data": 2 * 16 * 24, "search": 8 * 24}
    charged = {team: pools[team] + 2 * 8 * 24 * own / sum(held.values()) for team, own in held.items()}
    assert costs(found["teams"], "team") == pytest.approx(held)
    assert costs(found["charges"], "team") == pytest.approx(charged)
    assert costs(found["groups"], "group") == pytest.approx(
        {"product": charged["chat"] + charged["search"], "science": charged["research"], None: charged["data"]}
    )
    assert any("research (science)" in each for each in found["warnings"])
    with pytest.raises(BulkheadError, match=r"--metric-labels-allowlist='namespaces=\[owner\]'"):
        report("--group-by=owner")


def test_models_and_utilisation(report):
    found = report("--ttft=p99=500ms", "--tpot=p99=50ms")
    guard, llama, outside = found["models"]
    assert (llama["promptTokens"], llama["generatedTokens"]) == pytest.approx((3000 * DAY, 1000 * DAY), rel=1e-3)
    assert (llama["cost"], guard["cost"], outside["cost"]) == (2 * 12 * 24, 2 * 4 * 24, None)
    assert guard["costPerMillionTokens"] == pytest.approx(2 * 4 * 24 / 86.4, rel=1e-3)
    assert [(each["attainment"], each["met"]) for each in llama["objectives"]] == [(0.98, False)]
    assert llama["ttftP99Seconds"] == 1
    assert [each[:30] for each in found["warnings"]] == [
        "some pods of outside match no ",
        "there is no histogram of TPOT ",
    ]
    assert {each["team"]: each["utilisation"] for each in found["utilisation"]} == {"research": 0.8, "search": 0.25}


@pytest.mark.parametrize(("objective", "met"), [("p90=300ms", True), ("p95=300ms", None), ("p99=300ms", False)])
def test_an_objective_inside_a_bucket(report, objective, met):
    (found,) = report(f"--ttft={objective}")["models"][0]["objectives"]
    assert (found["countedWithinSeconds"], found["attainment"], found["met"]) == (0.25, 0.9, met)


def test_engines_that_were_scraped_for_half_the_period(report):
    assert any("engines were not scraped for 4" in each for each in report("--from=2026-11-01")["warnings"])


@pytest.mark.slow
def test_every_format_has_the_currency_and_needs_no_prices(report):
    flags = ("--charge-out", "--group-by=example.com/costCentre", "--ttft=p99=1s")
    rows = list(csv.DictReader(io.StringIO(report(*flags, output="csv"))))
    assert {row["currency"] for row in rows if row["cost"]} == {"USD"}
    for section in ("pool", "charge", "group"):
        assert sum(float(row["cost"]) for row in rows if row["section"] == section) == pytest.approx(5568)
    assert "USD 5,568.00 was paid" in report(*flags, output="html")
    assert "there were 2,880 GPU-hours" in report(*flags, prices="", output="text")
    assert sum(each["gpuHours"] for each in report(*flags, prices="")["charges"]) == pytest.approx(2880)
