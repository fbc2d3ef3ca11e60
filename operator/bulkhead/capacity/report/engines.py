"""The metrics of inference engines and of llm-d's gateway, and the PromQL that reads them for each workload."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from bulkhead.capacity.report.prometheus import selector
from bulkhead.errors import BulkheadError
from bulkhead.files import values

OF_A_SCRAPE = "job, service, endpoint, container, prometheus, prometheus_replica, replica"
"""Series that differ only in these labels are one engine, scraped twice."""
_HASH = "[bcdfghjklmnpqrstvwxz2456789]"
POD_OF_A_WORKLOAD = f"(.+)-(?:{_HASH}{{6,10}}-{_HASH}{{5}}|[0-9]+)"
"""The name of a Deployment's pod, or of a StatefulSet's or a LeaderWorkerSet's leader."""
QUERIES = ("requests", "replicas", "queue", "errors", "input-tokens", "output-tokens", "ttft", "tpot", "e2e")


@dataclass(frozen=True)
class Engine:
    """A program that exports metrics of the requests that it serves."""

    name: str
    metrics: Mapping[str, str]
    """The metric behind each query. Without one for replicas, the pods that export the others are counted."""
    patterns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels that narrow a query."""
    is_gateway: bool = False
    """Its pods are not the replicas, and all the models behind it share one pool."""

    @property
    def identity(self) -> tuple[str, ...]:
        """The labels that tell one workload's series from another's."""
        return ("namespace", "workload") if self.is_gateway else ("namespace", "workload", "model_name")

    def queries(self, labels: Mapping[str, str], seconds: float) -> dict[str, str]:
        """The PromQL of each query, with rates over this many seconds."""
        by, span = ", ".join(self.identity), f"[{round(seconds * 1000)}ms]"

        def each_pod(name: str, function: str = "rate") -> str:
            metric = selector(self.metrics[name], labels, self.patterns.get(name, {}))
            return _with_workload(f"max without ({OF_A_SCRAPE}) ({function}({metric}{span}))")

        found = {name: f"sum by ({by}) ({each_pod(name)})" for name in self.metrics}
        for name in self.metrics.keys() & {"ttft", "tpot", "e2e"}:
            found[name] = f"sum by ({by}, le) ({each_pod(name)})"
        if "queue" in self.metrics:
            found["queue"] = f"sum by ({by}) ({each_pod('queue', 'deriv')})"
        if "replicas" in self.metrics:
            found["replicas"] = f"max by ({by}) ({each_pod('replicas', 'avg_over_time')})"
        else:
            found["replicas"] = f"count by ({by}) (count by ({by}, pod, instance) ({each_pod('requests')}))"
        return found


def _with_workload(expression: str) -> str:
    """Add the label `workload`, from the pod's name. Labels that Prometheus renamed get their names back."""
    steps = (
        ("namespace", "exported_namespace", "(.+)"),
        ("pod", "exported_pod", "(.+)"),
        ("workload", "pod", POD_OF_A_WORKLOAD),
    )
    for label, source, pattern in steps:
        expression = f'label_replace({expression}, "{label}", "$1", "{source}", {json.dumps(pattern)})'
    return expression


_VLLM = Engine(
    "vLLM",
    {
        "requests": "vllm:request_success_total",
        "queue": "vllm:num_requests_waiting",
        "errors": "vllm:request_success_total",
        "input-tokens": "vllm:prompt_tokens_total",
        "output-tokens": "vllm:generation_tokens_total",
        "ttft": "vllm:time_to_first_token_seconds_bucket",
        "tpot": "vllm:request_time_per_output_token_seconds_bucket",
        "e2e": "vllm:e2e_request_latency_seconds_bucket",
    },
    {"errors": {"finished_reason": "error"}},
)
_SGLANG = Engine(
    "SGLang",
    {
        "requests": "sglang:num_requests_total",
        "queue": "sglang:num_queue_reqs",
        "input-tokens": "sglang:prompt_tokens_total",
        "output-tokens": "sglang:generation_tokens_total",
        "ttft": "sglang:time_to_first_token_seconds_bucket",
        "e2e": "sglang:e2e_request_latency_seconds_bucket",
    },
)
_LLM_D = Engine(
    "llm-d",
    {
        "requests": "llm_d_epp_request_total",
        "replicas": "llm_d_epp_ready_endpoints",
        "errors": "llm_d_epp_request_error_total",
        "input-tokens": "llm_d_epp_request_input_tokens_sum",
        "output-tokens": "llm_d_epp_request_output_tokens_sum",
        "ttft": "llm_d_epp_request_ttft_seconds_bucket",
        "tpot": "llm_d_epp_request_streaming_tpot_seconds_bucket",
        "e2e": "llm_d_epp_request_duration_seconds_bucket",
    },
    {"ttft": {"streaming": "true|"}},  # For a request that does not stream, it records the whole duration.
    is_gateway=True,
)
ENGINES = (_VLLM, _SGLANG, _LLM_D)


def metrics_for(query: str) -> list[str]:
    """The engines' own metrics. A gateway's count the same requests again."""
    return [engine.metrics[query] for engine in ENGINES if query in engine.metrics and not engine.is_gateway]


def engine_named(name: str) -> Engine:
    if found := next((engine for engine in ENGINES if values.key(engine.name) == values.key(name)), None):
        return found
    raise BulkheadError(f"--metrics {values.quoted(name)} is not known. Use vllm, sglang or llm-d.")


def parse_overrides(texts: list[str]) -> dict[str, str]:
    """The values of `--query`, by name."""
    found = {name.strip().lower(): query.strip() for name, _, query in (text.partition("=") for text in texts)}
    for name, query in found.items():
        if name not in QUERIES or not query:
            raise BulkheadError(f"write --query as NAME=PROMQL, where NAME is one of {', '.join(QUERIES)}.")
    return found
