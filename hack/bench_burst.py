"""How near `bulkhead size burst` comes to the optimum, and how long it takes: `python -m hack.bench_burst`."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, count

from bulkhead.capacity.sizing.burst.jobs import Job, JobList
from bulkhead.capacity.sizing.burst.pool import Site, size_pool
from bulkhead.capacity.sizing.steps import Working

HOUR = 3600


def small_list(seed: int) -> list[Job]:
    """Seven jobs in whole hours, for nodes of 4 GPUs: few enough to try every schedule."""
    chance, jobs = random.Random(seed), []
    for number in range(7):
        earliest, hours = chance.randrange(5), chance.randint(1, 4)
        times = (hours, earliest, earliest + hours + chance.randrange(5))
        seconds, start, deadline = (HOUR * each for each in times)
        jobs.append(Job(f"job-{number}", chance.choice((1, 2, 2, 3, 4, 4, 8)), seconds, start, deadline))
    return jobs


def optimum(jobs: Sequence[Job], gpus_per_node: int) -> int:
    """The fewest nodes, by trying every hour and every choice of nodes for every job."""
    ordered = sorted(jobs, key=lambda job: -job.gpus)

    def fits(index: int, nodes: int, touched: int, used: Counter[tuple[int, int]]) -> bool:
        if index == len(ordered):
            return True
        job = ordered[index]
        width, each = -(-job.gpus // gpus_per_node), min(job.gpus, gpus_per_node)
        for start in range(job.earliest, (job.deadline or 0) - job.seconds + 1, HOUR):
            for chosen in combinations(range(min(nodes, touched + width)), width):  # Untouched nodes are all alike.
                cells = Counter({(n, at): each for n in chosen for at in range(start, start + job.seconds, HOUR)})
                if all(used[cell] + each <= gpus_per_node for cell in cells) and fits(
                    index + 1, nodes, max(touched, chosen[-1] + 1), used + cells
                ):
                    return True
        return False

    return next(nodes for nodes in count(1) if fits(0, nodes, 0, Counter()))


def mixed_list(size: int, days: float, seed: int) -> list[Job]:
    """Jobs of 1 to 64 GPUs and half an hour to two days, released over `days`, with slack of up to thrice that."""
    chance, jobs = random.Random(seed), []
    for number in range(size):
        gpus = chance.choices((1, 2, 4, 8, 16, 32, 64), (30, 15, 15, 25, 8, 5, 2))[0]
        earliest, seconds = chance.randrange(int(days * 24 * HOUR)), int(HOUR / 2 * 96 ** chance.random())
        jobs.append(Job(f"job-{number}", gpus, seconds, earliest, earliest + int(seconds * chance.uniform(1, 4))))
    return jobs


def main() -> None:
    lists = [small_list(seed) for seed in range(300)]
    pairs = [(size_pool(JobList(tuple(jobs)), Site(4), Working()), optimum(jobs, 4)) for jobs in lists]
    over = Counter(pool.nodes - best for pool, best in pairs)
    under = Counter(best - pool.lower_bound_nodes for pool, best in pairs)
    print(f"7 jobs, {len(lists)} lists, by nodes above the optimum: {dict(sorted(over.items()))}")
    print(f"and by nodes that the bound is below it: {dict(sorted(under.items()))}")
    print("jobs  days  lists  nodes/bound  worst  seconds")
    for size, days, repeats in (
        (30, 7, 20),
        (100, 7, 10),
        (1000, 7, 3),
        (1000, 70, 3),
        (10_000, 7, 1),
        (10_000, 700, 1),
    ):
        began = time.process_time()
        pools = [size_pool(JobList(tuple(mixed_list(size, days, seed))), Site(), Working()) for seed in range(repeats)]
        ratios = [pool.nodes / pool.lower_bound_nodes for pool in pools]
        seconds = (time.process_time() - began) / repeats
        print(f"{size:<5} {days:<5} {repeats:<6} {sum(ratios) / repeats:<12.3f} {max(ratios):<6.3f} {seconds:.1f}")


if __name__ == "__main__":
    main()
