"""Replicas whose true capacity is known, and the metrics that they would export. Run this module to print the errors.

A replica is an M/M/c queue: c requests run at once, and the first token comes a fixed time after a request starts.
Erlang's formula then gives the exact rate at which a percentile of first tokens meets a limit.
"""

import heapq
import math
import random
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from bulkhead.capacity.sizing.inference.history import Latencies, RateWindow, Traffic, held_load
from bulkhead.capacity.sizing.inference.slo import Metric, parse_objective
from bulkhead.capacity.sizing.steps import Working

PREFILL, SCRAPE = 0.05, 30
EDGES = (0.04, 0.1, 0.25, 0.5, 1.0, 2.5, math.inf)


@dataclass(frozen=True)
class Replica:
    slots: int
    seconds: float
    """The mean time for which a request holds a slot."""

    def late_share(self, rate, limit):
        load, blocked = rate * self.seconds, 1.0
        for slots in range(1, self.slots + 1):
            blocked = load * blocked / (slots + load * blocked)
        waits = blocked / (1 - load / self.slots * (1 - blocked))
        return waits * math.exp((rate - self.slots / self.seconds) * (limit - PREFILL))

    def capacity(self, limit, percentile=99):
        rates = [self.slots / self.seconds * step / 10_000 for step in range(10_000)]
        return rates[bisect_left(rates, 1 - percentile / 100, key=lambda rate: self.late_share(rate, limit)) - 1]

    def serve(self, rate_at, seconds, seed):
        """For each scrape, the first tokens since the one before, counted by the bucket that they fall in."""
        draw, free, now = random.Random(seed).expovariate, [0.0] * self.slots, 0.0
        scrapes = [Counter() for _ in range(seconds // SCRAPE)]
        while (now := now + draw(rate_at(now))) < seconds:
            start = max(now, free[0])
            heapq.heapreplace(free, start + draw(1 / self.seconds))
            if start < seconds:
                scrapes[int(start // SCRAPE)][EDGES[bisect_left(EDGES, start - now + PREFILL)]] += 1
        return scrapes


def swell(peak, seconds):
    """A rate that rises from a quarter of the peak to the peak, and falls again."""
    return lambda now: peak * (0.625 - 0.375 * math.cos(2 * math.pi * now / seconds))


def error(replica, limit, percentile, seed, replicas=2, hours=24):
    """How far the estimate is from the truth, over a day whose peak is 20% past the limit."""
    truth, seconds = replica.capacity(limit, percentile), hours * 3600
    objective = parse_objective(Metric.TTFT, f"p{percentile}={limit}s")
    pods = [replica.serve(swell(1.2 * truth, seconds), seconds, f"{seed}-{pod}") for pod in range(replicas)]
    windows = []
    for first in range(0, seconds // SCRAPE, 2):
        seen = sum((pod[index] for pod in pods for index in (first, first + 1)), Counter())
        rate, within = seen.total() / 60, sum(number for edge, number in seen.items() if edge <= limit) / 60
        windows.append(
            RateWindow(first * SCRAPE, rate, replicas, 0, 0, 0, {objective: Latencies(rate, within, limit, 9)})
        )
    history = Traffic("chat", "", ("chat",), "", Fraction(60), windows, 1, 0)
    return float(held_load(history, [objective], Working()).qps) / truth - 1


if __name__ == "__main__":
    errors = []
    for replica, (limit, percentile), replicas in product(
        (Replica(16, 2), Replica(32, 8), Replica(64, 8)), ((0.5, 99), (0.25, 95), (1.0, 90)), (1, 3)
    ):
        errors += (found := [error(replica, limit, percentile, seed, replicas) for seed in range(3)])
        print(replica, f"× {replicas}, p{percentile}={limit}s:", *(f"{each:+.1%}" for each in found))
    print(f"{len(errors)} days: from {min(errors):+.1%} to {max(errors):+.1%}, mean {sum(errors) / len(errors):+.1%}")
    print(f"{sum(-0.1 <= each <= 0 for each in errors)} are below the truth and within 10% of it")
