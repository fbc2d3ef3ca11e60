"""The drill's load generator against a small server on loopback, and the verdict on a phase."""

import json
import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from bulkhead.capacity.sizing.inference.slo import Metric, parse_objective
from bulkhead.cli.drill import app
from bulkhead.drill import traffic
from bulkhead.drill.slo import Slo, TrafficPhase
from bulkhead.drill.traffic import Load, LoadGenerator, TimedRequest, endpoint, probe
from bulkhead.errors import BulkheadError

ROLE, WORD = ({"choices": [{"delta": delta}]} for delta in ({"role": "assistant", "content": ""}, {"content": "1"}))
DONE = "[DONE]"


@pytest.fixture
def serve():
    """Each step of an answer is an event, or a function to call."""
    seen, answer = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(answer["status"])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            for step in answer["steps"]:
                if callable(step):
                    step()
                else:
                    self.wfile.write(f"data: {step if isinstance(step, str) else json.dumps(step)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def serve(*steps, status=200, timeout=30):
            answer.update(steps=steps, status=status)
            return Load(endpoint(f"http://127.0.0.1:{server.server_port}"), "m", 20, 50, 5, timeout)

        serve.seen = seen
        yield serve
        server.shutdown()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_first_token_is_the_first_text_and_each_prompt_is_new(serve, monkeypatch):
    monkeypatch.setenv(traffic.TOKEN_VARIABLE, "secret\n")
    sender = LoadGenerator(serve(ROLE, lambda: time.sleep(0.2), WORD, DONE), most_seconds=0.2)
    with sender.running():
        until(lambda: sum(each.ended for each in sender.requests) == 4)
    assert [(each.due, each.error) for each in sender.requests] == [(n / 20, None) for n in range(4)]
    assert all(each.first_token >= 0.2 for each in sender.requests)
    assert {token for token, _ in serve.seen} == {"Bearer secret"}
    assert len({body for _, body in serve.seen}) == 4


def test_a_server_that_hangs_gets_no_less_load_up_to_the_bound(serve, monkeypatch):
    monkeypatch.setattr(traffic, "MOST_IN_FLIGHT", 3)
    released = threading.Event()
    sender = LoadGenerator(serve(lambda: released.wait(30)))
    with sender.running():
        until(lambda: len(sender.requests) >= 6 and len(serve.seen) == 3)
    released.set()
    assert sum(each.late is not None for each in sender.requests) == 3


def test_a_request_that_times_out_counts_as_that_slow(serve):
    sender = LoadGenerator(serve(lambda: time.sleep(1), timeout=0.2), most_seconds=0.01)
    with sender.running():
        until(lambda: any(each.ended for each in sender.requests))
    assert sender.requests[0].first_token > 0.1


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ((), {"status": 401}, "HTTP 401. Put its token in BULKHEAD_DRILL_TOKEN"),
        ((), {"status": 307}, "HTTP 307"),
        ((ROLE, DONE), {}, "no streamed token"),
        ((WORD,), {}, "cut short"),
        ((WORD, {"error": {"message": "out of memory"}}, DONE), {}, "an error in the stream"),
        (("[1]",), {}, "not OpenAI's format"),
        ((lambda: time.sleep(1),), {"timeout": 0.2}, "no whole answer in 0.2 s"),
    ],
)
def test_an_answer_that_is_an_error(serve, steps, options, message):
    with pytest.raises(BulkheadError, match=message):
        probe(serve(*steps, **options))


@pytest.mark.parametrize(
    ("odd", "failed"),
    [
        pytest.param([TimedRequest(0, 0, 9)], [], id="one slow request in a hundred"),
        pytest.param([TimedRequest(0, 0, 0.6)] * 2, ["The SLO"], id="two"),
        pytest.param([TimedRequest(0, 0, None, "HTTP 503")], [], id="one error"),
        pytest.param(
            [TimedRequest(0, 0, 0.1, "the stream was cut short")] * 2, ["The SLO"], id="two after a first token"
        ),
        pytest.param([TimedRequest(0, 0, None, "no connection")] * 100, ["The SLO"], id="nothing answers"),
        pytest.param([TimedRequest(0, 0.3, 0.1), TimedRequest(0)], ["The dri"], id="the client is late"),
    ],
)
def test_the_verdict_on_a_phase(odd, failed):
    slo = Slo([parse_objective(Metric.TTFT, "p99=500ms")], Fraction(1, 100))
    phase = TrafficPhase("burst", 0, 10, [*odd, *[TimedRequest(0, 0, 0.5)] * (100 - len(odd))], slo)
    assert [each.claim[:7] for each in phase.checks() if each.outcome == "failed"] == failed


@pytest.mark.parametrize(
    ("given", "path"),
    [("/", "/v1/chat/completions"), ("/a/v1/", "/a/v1/chat/completions"), ("/v1/completions", "/v1/completions")],
)
def test_the_endpoint(given, path):
    assert endpoint(f"http://127.0.0.1:1{given}") == f"http://127.0.0.1:1{path}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--qps 5", "needs --url, --model, --qps and --ttft"),
        ("--html no/such/folder/page.html", "cannot write"),
        ("--qps 201", "from 0.1 to 200"),
        ("--hold 1h", "from 1s to 5m"),
        ("--tokens 10/0", "each length"),
        ("--ttft 200ms", "p99=200ms"),
        ("--url 127.0.0.1:1 --model m --qps 1 --ttft p99=1s", "write --url like"),
        ("--url http://me:secret@127.0.0.1:1 --model m --qps 1 --ttft p99=1s", "put any token in"),
    ],
)
def test_bad_flags_are_refused_before_the_cluster_is_asked(flags, message, tmp_path):
    with pytest.raises(BulkheadError, match=message):
        CliRunner().invoke(app, [*flags.split(), f"--kubeconfig={tmp_path}/none"], catch_exceptions=False)
