"""Gathers the stages of one sweep. Stages of different models, set-ups or request lengths are never one sweep."""

from collections.abc import Sequence
from math import log, sqrt
from pathlib import Path

from bulkhead.capacity.products import fullest_names
from bulkhead.capacity.sizing.inference.benchmarks import stages_in
from bulkhead.capacity.sizing.inference.stage import Stage
from bulkhead.capacity.sizing.inference.tokens import Lengths
from bulkhead.capacity.sizing.steps import Working, count, show
from bulkhead.errors import BulkheadError

MOST_STAGES = 1000
_SUMMARIES = ("*_aiperf.json", "*_genai_perf.json", "*/*_aiperf.json", "*/*_genai_perf.json")
"""These tools write a folder for each run, with the requests and raw records beside the summary."""


def _reports(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if summaries := sorted(file for pattern in _SUMMARIES for file in path.glob(pattern)):
        return summaries
    found = (file for file in path.glob("*") if file.suffix.lower() in (".json", ".jsonl") and file.is_file())
    return sorted(file for file in found if not file.name.startswith((".", "per_request")))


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
                "the results of vLLM's or SGLang's serving benchmark, GuideLLM's JSON report, AIPerf's or genai-perf's "
                "JSON summary, or the folder they are in."
            )
    for name in sorted({name for stage in stages for name in stage.setup}):
        found = {stage.setup[name] for stage in stages if name in stage.setup}
        if len(kinds := sorted(set(fullest_names(found).values()) if name == "GPU" else found)) > 1:
            raise BulkheadError(f"the sweep mixes {name} {kinds[0]} and {name} {kinds[1]}. Pass the reports of one.")
    return stages


def _distance(one: Lengths, other: Lengths) -> float:
    return max((abs(log(ratio)) for ratio in one.ratios(other).values()), default=0)


def _are_alike(one: Stage, other: Stage) -> bool:
    """Lengths within a quarter, and further apart where few requests make their mean uncertain."""
    fewest = min(one.completed, other.completed)
    return not fewest or _distance(one.tokens, other.tokens) <= log(1.25) + 2 / sqrt(fewest)


def of_one_length(stages: Sequence[Stage], demand: Lengths | None, working: Working) -> list[Stage]:
    """The stages whose requests are most like the demand's, where the reports hold sweeps of several lengths."""
    sweeps: list[list[Stage]] = []
    for stage in sorted(stages, key=lambda stage: (not any(stage.tokens), -stage.completed)):
        # A stage that shows no lengths, as when every request failed, counts against each sweep that it may be of.
        alike = [group for group in sweeps if _are_alike(group[0], stage)]
        for sweep in alike[:1] if any(stage.tokens) else alike:
            sweep.append(stage)
        if not alike:
            sweeps.append([stage])
    if len(sweeps) == 1:
        return list(stages)
    if not (demand and all(demand.ratios(group[0].tokens) for group in sweeps)):
        example = "/".join(show(side or 0, 0).replace(",", "") for side in sweeps[0][0].tokens)
        raise BulkheadError(
            f"the reports hold {len(sweeps)} sweeps, with requests of different lengths: "
            f"{'; '.join(str(group[0].tokens) for group in sweeps[:8])}. "
            f"Give the traffic's lengths, like --tokens {example}, or pass the reports of one."
        )
    nearest = min(sweeps, key=lambda group: _distance(demand, group[0].tokens))
    working.step("Sweep", f"of {count(len(sweeps), 'length')}, the nearest to {demand}", str(nearest[0].tokens))
    return nearest
