"""Streams requests to an OpenAI-compatible endpoint at a fixed rate, in a thread, and records what becomes of each.

Requests leave on a schedule and never wait for earlier answers, so a slow server gets no less load. The rate, the
requests in flight, each request's time and the whole run are bounded.
"""

import asyncio
import json
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp

from bulkhead.errors import BulkheadError

TOKEN_VARIABLE = "BULKHEAD_DRILL_TOKEN"
MOST_QPS, MOST_IN_FLIGHT, MOST_SECONDS = 200, 900, 1800
_TOO_LATE = 1
"""A request that is this many seconds overdue is not sent, so that a client that stalled sends no flood."""
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "tool_calls")


@dataclass(frozen=True, slots=True)
class Load:
    """What to send, and where."""

    url: str
    model: str
    qps: float
    input_tokens: int
    output_tokens: int
    timeout: float
    """The seconds that a whole answer may take."""
    token: str = field(default_factory=lambda: os.environ.get(TOKEN_VARIABLE, "").strip(), repr=False)

    def body(self) -> dict[str, object]:
        """A prompt that starts differently each time, so that no prefix cache answers it."""
        prompt = f"{secrets.token_hex(3)}{' the' * max(self.input_tokens - 12, 0)}. Count to a thousand."
        is_chat = self.url.endswith("/chat/completions")
        asked = {"messages": [{"role": "user", "content": prompt}]} if is_chat else {"prompt": prompt}
        return {"model": self.model, "stream": True, "max_tokens": self.output_tokens, **asked}


def endpoint(url: str) -> str:
    """The URL to post to, from a server's address, its `/v1`, or the full path."""
    try:
        parts = urlsplit(url.strip().rstrip("/"))
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or parts.query or parts.fragment or "@" in parts.netloc:
        raise BulkheadError(f"write --url like http://localhost:8000/v1, and put any token in {TOKEN_VARIABLE}.")
    if parts.path.endswith("/completions"):
        return parts.geturl()
    return f"{parts.geturl()}{'' if parts.path.endswith('/v1') else '/v1'}/chat/completions"


@dataclass(slots=True)
class TimedRequest:
    """One request. All times are seconds."""

    due: float
    """When it was to be sent, counted from the start of the traffic."""
    late: float | None = None
    """How long after that it was sent. None if it never was."""
    first_token: float | None = None
    """When its first token came, counted from when it was sent."""
    error: str | None = None
    ended: bool = False


class _BadAnswer(Exception):
    """The server answered, but not with a whole stream of tokens."""


async def _read(response: aiohttp.ClientResponse, request: TimedRequest, sent: float) -> None:
    if response.status != 200:
        raise _BadAnswer(f"HTTP {response.status}")
    finished = False
    async for line in response.content:
        if not line.startswith(b"data:"):
            continue
        if (data := line.removeprefix(b"data:").strip()) == b"[DONE]":
            finished = True
            continue
        event = json.loads(data)
        if event.get("error"):
            raise _BadAnswer("an error in the stream")
        for choice in event.get("choices") or ():
            # The first event of a chat often has only the role, and comes before the model has run.
            has_text = choice.get("text") or any(map((choice.get("delta") or {}).get, _TEXT_FIELDS))
            finished |= bool(choice.get("finish_reason"))
            if request.first_token is None and (has_text or choice.get("finish_reason")):
                request.first_token = time.monotonic() - sent
    if request.first_token is None or not finished:
        raise _BadAnswer("no streamed token" if request.first_token is None else "the stream was cut short")


async def _send(session: aiohttp.ClientSession, load: Load, request: TimedRequest, due: float) -> None:
    sent = time.monotonic()
    request.late = sent - due
    try:
        async with session.post(load.url, json=load.body(), allow_redirects=False) as response:
            await _read(response, request, sent)
    except _BadAnswer as fault:
        request.error = str(fault)
    except TimeoutError:
        request.error = f"no whole answer in {load.timeout:g} s"
        if request.first_token is None:  # Leaving out the slowest requests would flatter the percentiles.
            request.first_token = time.monotonic() - sent
    except aiohttp.ClientSSLError:
        request.error = "TLS failed"
    except aiohttp.ClientConnectorError:
        request.error = "no connection"
    except (aiohttp.ClientError, OSError):
        request.error = "the connection was lost"
    except (ValueError, AttributeError, TypeError, aiohttp.http.HttpProcessingError):
        request.error = "not OpenAI's format"
    request.ended = True


def _session(load: Load) -> aiohttp.ClientSession:
    """Each request gets a connection of its own, as a Service balances connections and not requests."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=load.timeout),
        headers={"Authorization": f"Bearer {load.token}"} if load.token else {},
    )


def probe(load: Load) -> None:
    """Send one request, and refuse an endpoint that does not answer it."""
    if not (load.token.isascii() and load.token.isprintable()):
        raise BulkheadError(f"{TOKEN_VARIABLE} must hold the token alone, on one line.")
    request = TimedRequest(0)

    async def once() -> None:
        async with _session(load) as session:
            await _send(session, load, request, time.monotonic())

    asyncio.run(once())
    if request.error:
        fixes = {
            "HTTP 401": f"Put its token in {TOKEN_VARIABLE}",
            "HTTP 403": f"Put its token in {TOKEN_VARIABLE}",
            "HTTP 400": "Check --model and --tokens. For a model with no chat template, end --url with /v1/completions",
            "TLS failed": "Name a private CA's certificate in SSL_CERT_FILE",
        }
        fix = fixes.get(request.error, "Check --url and --model")
        raise BulkheadError(f"a first request to {load.url} failed: {request.error}. {fix}.")


class LoadGenerator:
    """A load generator. `requests` grows, in order of time, while it runs."""

    def __init__(self, load: Load, most_seconds: float = MOST_SECONDS) -> None:
        self.load, self.most_seconds = load, most_seconds
        self.requests: list[TimedRequest] = []
        self._start, self._stop = time.monotonic(), threading.Event()

    def now(self) -> float:
        return time.monotonic() - self._start

    @contextmanager
    def running(self) -> Iterator[None]:
        self._start = time.monotonic()
        thread = threading.Thread(target=lambda: asyncio.run(self._generate()), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    async def _generate(self) -> None:
        in_flight: set[asyncio.Task[None]] = set()
        async with _session(self.load) as session:
            while not self._stop.is_set():
                due = len(self.requests) / self.load.qps
                if due > self.now() or due >= self.most_seconds:
                    await asyncio.sleep(min(due - self.now(), 0.1) if due < self.most_seconds else 0.1)
                    continue
                is_dropped = self.now() - due > _TOO_LATE or len(in_flight) >= MOST_IN_FLIGHT
                self.requests.append(request := TimedRequest(due, ended=is_dropped))
                if not is_dropped:
                    in_flight.add(task := asyncio.create_task(_send(session, self.load, request, self._start + due)))
                    task.add_done_callback(in_flight.discard)
                    await asyncio.sleep(0)
            for task in in_flight:
                task.cancel()
            await asyncio.gather(*in_flight, return_exceptions=True)
