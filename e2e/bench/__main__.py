"""`python -m e2e.bench [PART...] [--trials 50] [--nodes 5000]`"""

import argparse
from pathlib import Path

from e2e.bench import day, fleets, pods, serving
from e2e.bench.measure import Row, show
from hack import bench_planner


def planner():
    for each in bench_planner.measure():
        times = {"converged": each.converged_ms, "healing": each.healing_ms, "first": each.first_partition_ms}
        times["converged with 5,000 teams"] = each.with_teams_ms
        times["converged with pool loans"] = each.with_pool_loan_ms
        measured = ", ".join(f"{name} {show(ms / 1000)}" for name, ms in times.items())
        per_node = f"{each.converged_ms * 1000 / each.nodes:.1f} µs a node"
        yield Row(f"Planner alone, {each.nodes:,} nodes and {each.pods:,} pods", measured, result=per_node)


def main():
    parts = {
        "scheduling": lambda: pods.scheduling(options.trials),
        "admission": lambda: pods.admission(options.trials),
        "packing": lambda: serving.packing(options.trace) if options.trace else [Row("Packing", "needs --trace")],
        "failover": lambda: serving.failover(max(3, options.trials // 5)),
        "alibaba": lambda: fleets.alibaba(options.trials),
        "largest": lambda: fleets.largest(options.trials, options.nodes),
        "teams": lambda: fleets.teams(options.trials, options.teams),
        "planner": planner,
        "day": lambda: day.day(options.trace),
    }
    parser = argparse.ArgumentParser(description="Measure each figure beside its floor. Use a quiet machine.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of: {', '.join(parts)}. All by default.")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--nodes", type=int, default=5000, help="The size of the largest fleet.")
    parser.add_argument("--teams", type=int, default=5000, help="How many namespaces a selector matches.")
    parser.add_argument("--trace", type=Path, help="Azure's AzureLLMInferenceTrace_conv.csv, for packing and the day.")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.trace and not options.trace.is_file():
        parser.error(f"no such file: {options.trace}")
    chosen = sorted(options.parts or parts, key="day".__eq__)  # The day has tables of its own, so it comes last.
    if chosen[0] != "day":
        print("| Figure | Bulkhead | Floor | Result | Goal | |\n|---|---|---|---|---|---|")
    for name in chosen:
        for row in parts[name]():
            print(row, flush=True)


main()
