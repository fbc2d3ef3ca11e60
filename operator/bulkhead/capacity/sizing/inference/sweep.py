"""Gathers the stages of one sweep. Stages of different models, set-ups or request lengths are never one sweep."""

from collections.abc import Sequence
from math import log, sqrt
from pathlib import Path

from bulkhead.capacity.sizing.inference.benchmarks import stages_in
from bulkhead.capacity.sizing.inference.stage import Stage
from bulkhead.capacity.sizing.inference.tokens import Mix
from bulkhead.capacity.sizing.steps import Working, count, show
from bulkhead.errors import BulkheadError

MOST_STAGES = 1000
_SUMMARIES = ("*_aiperf.json", "*_genai_perf.json", "*/*_aiperf.json", "*/*_genai_perf.json")
"""These tools write a folder for each run, with the requests and raw records beside the summary."""


def _reports(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if summaries := sorted(each for pattern in _SUMMARIES for each in path.glob(pattern)):
        return summaries
    found = (each for each in path.glob("*") if each.suffix.lower() in (".json", ".jsonl") and each.is_file())
    return sorted(each for each in found if not each.name.startswith((".", "per_request")))


def read_sweep(paths: Sequence[Path]) -> list[Stage]:
    """The stages in these files and folders, which must all be of one model and set-up."""
    stages: list[Stage] = []
    for path in dict.fromkeys(paths):
        before = len(stages)
        for stage in (stage for report in _reports(path) for stage in stages_in(report)):
            stages.append(stage)
            if len(stages) > MOST_STAGES:
                raise BulkheadError(f"the sweep has more than the limit of {MOST_STAGES} stages. Pass one sweep.")
        if len(stages) == before:
            raise BulkheadError(
                f"{path} holds no benchmark stage. Pass inference-perf's stage_N_lifecycle_metrics.json files, "
                "the results of `vllm bench serve --save-result`, GuideLLM's JSON report, AIPerf's or genai-perf's "
                "JSON summary, or the folder they are in."
            )
    if len(models := sorted({each.model for each in stages} - {""})) > 1:
        raise BulkheadError(f"the sweep mixes the models {' and '.join(models[:2])}. Pass the reports of one.")
    for name in sorted({name for each in stages for name in each.setup}):
        if len(found := sorted({each.setup[name] for each in stages if name in each.setup})) > 1:
            raise BulkheadError(f"the sweep mixes {name} {found[0]} and {name} {found[1]}. Pass the reports of one.")
    return stages


def _distance(one: Mix, other: Mix) -> float:
    return max((abs(log(each)) for each in one.ratios(other).values()), default=0)


def _are_alike(one: Stage, other: Stage) -> bool:
    """Lengths within a quarter, and further apart where few requests make their mean uncertain."""
    fewest = min(one.completed, other.completed)
    return not fewest or _distance(one.tokens, other.tokens) <= log(1.25) + 2 / sqrt(fewest)


def of_one_length(stages: Sequence[Stage], demand: Mix | None, working: Working) -> list[Stage]:
    """The stages whose requests are most like the demand's, where the reports hold sweeps of several lengths."""
    sweeps: list[list[Stage]] = []
    for stage in sorted(stages, key=lambda each: (not any(each.tokens), -each.completed)):
        # A stage that shows no lengths, as when every request failed, counts against each sweep that it may be of.
        alike = [each for each in sweeps if _are_alike(each[0], stage)]
        for sweep in alike[:1] if any(stage.tokens) else alike:
            sweep.append(stage)
        if not alike:
            sweeps.append([stage])
    if len(sweeps) == 1:
        return list(stages)
    if not (demand and all(demand.ratios(each[0].tokens) for each in sweeps)):
        example = "/".join(show(each or 0, 0).replace(",", "") for each in sweeps[0][0].tokens)
        raise BulkheadError(
            f"the reports hold {len(sweeps)} sweeps, with requests of different lengths: "
            f"{'; '.join(str(each[0].tokens) for each in sweeps[:8])}. "
            f"Give the traffic's lengths, like --tokens {example}, or pass the reports of one."
        )
    nearest = min(sweeps, key=lambda each: _distance(demand, each[0].tokens))
    working.step("Sweep", f"of {count(len(sweeps), 'length')}, the nearest to {demand}", str(nearest[0].tokens))
    return nearest
