"""`size inference --prometheus` against a real Prometheus, with the history of simulated replicas.

Chat runs on vLLM for 14 hours, and its peak is 20% past its true capacity. On the way a pod's counters are reset, the
scrapes stop for a while, an incident slows every request at a low load, and a second job scrapes one pod again.
"""

import json
from collections import Counter
from itertools import accumulate

import pytest
import yaml
from typer.testing import CliRunner

from bulkhead.api.reservation import InferenceReservation
from bulkhead.capacity.report.prometheus import selector
from bulkhead.cli.size_inference import app
from bulkhead.errors import BulkheadError
from e2e.prometheus import align_ranges, serve
from e2e.queueing import EDGES, SCRAPE, Replica, swell

T0, HOUR = 1_793_577_600, 3600  # 2026-11-02
SECONDS, REPLICA = 14 * HOUR, Replica(slots=16, seconds=2)
CAPACITY, SLO = REPLICA.capacity(0.5), "--ttft=p99=500ms"
GAP, INCIDENT, RESET = range(200, 260), range(60, 80), 500
CHAT, QUIET = "meta-llama/Llama-3.1-8B", 'org/Quiet "v2"'
VLLM = ("vllm:request_success_total", "vllm:prompt_tokens_total", "vllm:time_to_first_token_seconds_bucket")
SGLANG = ("sglang:num_requests_total", "sglang:prompt_tokens_total", "sglang:time_to_first_token_seconds_bucket")
LLM_D = ("llm_d_epp_request_total", "llm_d_epp_request_input_tokens_sum", "llm_d_epp_request_ttft_seconds_bucket")


def exported(names, labels, scrapes, start=T0):
    total = Counter()
    for index, seen in enumerate(scrapes):
        total = seen if index == RESET else total + seen
        if index not in GAP:
            at = start + (index + 1) * SCRAPE - 7
            yield f"{selector(names[0], labels)} {total.total()} {at}"
            yield f"{selector(names[1], labels)} {total.total() * 900} {at}"
            for edge, number in zip(EDGES, accumulate(total[each] for each in EDGES), strict=True):
                yield f"{selector(names[2], labels | {'le': str(edge).replace('inf', '+Inf')})} {number} {at}"


def gauge(name, labels, value_at, start=T0, seconds=SECONDS):
    return (f"{selector(name, labels)} {value_at(at)} {start + at}" for at in range(0, seconds + 1, SCRAPE))


def history():
    pods = [REPLICA.serve(swell(1.2 * CAPACITY, SECONDS), SECONDS, seed) for seed in range(2)]
    for name, scrapes in zip(("chat-7d9f8b6c5d-x2x4z", "chat-7d9f8b6c5d-bq9wk"), pods, strict=True):
        for index in INCIDENT:
            scrapes[index] = Counter({2.5: scrapes[index].total()})
        pod = {"namespace": "serving", "pod": name}
        yield from exported(VLLM, pod | {"model_name": CHAT, "job": "pods"}, scrapes)
        requested = pod | {"container": "vllm", "resource": "nvidia_com_gpu"}
        yield from gauge("kube_pod_container_resource_requests", requested, lambda _: 4)
    yield from exported(VLLM, pod | {"model_name": CHAT, "job": "services"}, scrapes)

    gateway = {"namespace": "serving", "pod": "chat-epp-5c6d7f8b9-zzzzz"}
    for model, scrapes in zip(("base", "adapter"), pods, strict=True):
        yield from exported(LLM_D, gateway | {"model_name": model, "streaming": "true"}, scrapes)
    yield from gauge("llm_d_epp_ready_endpoints", gateway | {"name": "pool"}, lambda _: 2)

    quiet = {"namespace": "monitoring", "exported_namespace": "search", "pod": "quiet-0", "model_name": QUIET}
    yield from exported(SGLANG, quiet, REPLICA.serve(lambda _: CAPACITY / 4, SECONDS, 0))

    # On the next day two clusters each finish 10 requests a second, while the queue of one grows by 5 a second.
    for cluster, growth in (("east", 5), ("west", 0)):
        labels, start = {"cluster": cluster, "model_name": "m"}, T0 + 24 * HOUR
        yield from exported(VLLM, labels, [Counter({0.1: 10 * SCRAPE})] * 120, start)
        yield from gauge("vllm:num_requests_waiting", labels, lambda at, growth=growth: growth * at, start, HOUR)


@pytest.fixture(scope="module")
def size(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("prometheus"), "\n".join([*history(), "# EOF\n"])) as server:

        def run(*flags, output="json"):
            usual = [f"--prometheus={server.url}", "--from=2026-11-02", "--to=2026-11-02T14:00", f"--output={output}"]
            said = CliRunner().invoke(app, [*usual, *flags], catch_exceptions=False).stdout
            return yaml.safe_load(said) if output == "yaml" else json.loads(said)

        yield run


def warned(found, text):
    return any(text in each for each in found["warnings"])


def test_each_model_is_sized_from_its_own_history(size, tmp_path):
    found = size(SLO, f"--html={tmp_path / 'page.html'}")
    chat, quiet = found["apps"]
    assert 0.9 * CAPACITY <= chat["replicaQps"] <= CAPACITY
    assert 2 * 1.2 * CAPACITY <= chat["peakQps"] <= 2 * 1.4 * CAPACITY
    assert (chat["name"], chat["replicas"], chat["gpus"], chat["inputTokens"]) == ("chat", 3, 12, 900)
    assert (chat["replicaQpsIsFloor"], quiet["replicaQpsIsFloor"]) == (False, True)
    assert quiet["replicaQps"] == pytest.approx(CAPACITY / 4, rel=0.15)
    assert warned(found, "quiet: the history never came near the limit")
    assert warned(found, "quiet: Prometheus does not show a replica's GPUs")
    assert warned(found, "chat: 4% of the history has no samples")
    assert "Where the SLO held" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("second", [1, 7, 44])
def test_a_store_that_aligns_ranges_gives_the_same_answer(size, monkeypatch, second):
    flags = (SLO, "--model=chat", f"--from=2026-11-02T00:00:{second:02}")
    direct = size(*flags)
    align_ranges(monkeypatch)
    assert size(*flags) == direct
    assert direct["replicas"] == 3


def test_the_manifest_names_the_workloads_and_their_namespaces(size):
    spec = InferenceReservation.model_validate(size(SLO, output="yaml")).spec
    assert spec.namespaces == ("search", "serving")
    assert [(each.name, each.gpus_per_replica) for each in spec.workloads] == [("chat", 4), ("quiet", 1)]


def test_the_models_behind_a_gateway_share_its_pool(size):
    [pool] = size(SLO, "--metrics=llm-d")["apps"]
    assert (pool["name"], pool["replicas"]) == ("chat", 3)
    assert 0.9 * CAPACITY <= pool["replicaQps"] <= CAPACITY


def test_each_query_can_be_replaced(size):
    own = size(SLO, "--model=chat")["replicaQps"]
    assert size(SLO, f"--model={CHAT}", "--query=replicas=vector(4)")["replicaQps"] == pytest.approx(own / 2, rel=0.001)
    alone = (
        f'--query=requests=sum(rate({VLLM[0]}{{job="pods"}}[90s]))',
        f'--query=ttft=sum by (le) (rate({VLLM[2]}{{job="pods"}}[90s]))',
        "--query=replicas=vector(2)",
    )
    assert size(SLO, *alone)["replicaQps"] == pytest.approx(own, rel=0.001)


def test_an_slo_between_two_buckets_is_judged_at_the_stricter(size):
    found = size("--ttft=p99=900ms", "--model=chat")
    assert found["replicaQps"] <= CAPACITY
    assert warned(found, "judged at 500 ms, which is stricter. The next ends at 1 s")


def test_a_file_gives_each_model_its_own_terms(size, tmp_path):
    apps = [{"name": "a", "model": CHAT, "ttft": "p99=500ms"}, {"name": "b", "model": QUIET, "replicaQps": 0.25}]
    (tmp_path / "apps.json").write_text(json.dumps({"apps": apps}))
    first, second = size(f"--file={tmp_path / 'apps.json'}")["apps"]
    assert (first["replicas"], second["replicaQps"]) == (3, 0.25)


def test_clusters_are_not_added_up_and_a_growing_queue_is_demand(size):
    next_day = ("--from=2026-11-03", "--to=2026-11-03T01:00", SLO)
    with pytest.raises(BulkheadError, match="several clusters"):
        size(*next_day)
    assert [size(*next_day, f"--label=cluster={each}")["peakQps"] for each in ("east", "west")] == [15, 10]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=chat"], "read at an SLO"),
        ([SLO, "--model=other"], 'no requests for "other". Its models are: meta-llama'),
        ([SLO, "--from=2026-10-01", "--to=2026-10-02"], "no metrics of vLLM, SGLang or llm-d"),
        ([SLO, "--from=2020-01-01"], "more than 50,000 windows"),
        ([SLO, "--to=2026-11-02T00:05"], "too few requests"),
        (["--ttft=p99=45ms", "--model=chat"], "held at no load.*judged at 40 ms"),
        (["--e2e=p99=5s", "--model=chat"], "no histogram of E2E"),
        (["--replica-qps=5"], "one capacity cannot be for all"),
        ([SLO, "--query=latency=up"], "NAME is one of"),
        ([SLO, "--query=ttft=vector(1)"], "by their label le"),
        ([SLO, "--query=replicas=vector(2)"], "cannot be for both SGLang and vLLM"),
    ],
)
def test_what_is_refused(size, flags, message):
    with pytest.raises(BulkheadError, match=message):
        size(*flags)
