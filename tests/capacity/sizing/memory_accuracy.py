"""Compares `size memory` with measured vLLM start-ups. Run this module to print the errors.

Held out means that the four overheads are fitted again without the model's family, from the logged memory of the rest.
"""

import csv
import json
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from statistics import mean, median

from bulkhead.capacity.sizing.memory import cards
from bulkhead.capacity.sizing.memory.config import Checkpoint, model_of
from bulkhead.capacity.sizing.memory.fit import GIB, Overheads, VllmFlags, estimate
from bulkhead.capacity.sizing.memory.releases import RELEASES
from bulkhead.files.documents import Document, read_document

DATA = Path(__file__).parents[4] / "shared/data/vllm-memory"
H100 = cards.find(cards.CARDS, "H100")

# Instruction tuning and quantisation leave a model's shape as it is.
PUBLIC = {
    "llama-3.1-8b": "meta-llama/Meta-Llama-3.1-8B",
    "llama-3.3-70b": "meta-llama/Meta-Llama-3.1-70B",
    "qwen2.5-7b": "qwen2.5-7b-instruct",
    "deepseek-v2-lite": "deepseek-v2-lite",
    "gpt-oss-20b": "openai/gpt-oss-20b",
}
FORMATS = {"fp8-dynamic": "fp8", "w8a8": "int8", "w4a16": "int4"}


@dataclass(frozen=True)
class Startup:
    logged: dict[str, str]
    model: Checkpoint
    settings: VllmFlags
    has_public_shape: bool

    @property
    def family(self):
        return self.model.shape.kind.rstrip("0123456789")

    def estimate(self, overheads=None, **changes):
        return estimate(self.model, H100, replace(self.settings, overheads=overheads or Overheads(), **changes))

    def error(self, overheads=None):
        return self.estimate(overheads).tokens / int(self.logged["kv_cache_tokens"]) - 1


def startups():
    public = json.loads((DATA / "model-shapes.json").read_text())
    shapes = {part: public[name] for part, name in PUBLIC.items()}
    recalled = read_document(Path(__file__).with_name("model_shapes.yaml")).data
    shapes |= {name.split("/")[1].lower(): shape for name, shape in recalled.items()}
    for row in csv.DictReader((DATA / "startups.csv").read_text().splitlines()):
        if not row["kv_cache_tokens"]:
            continue
        name = row["model"].lower()
        [part] = [each for each in shapes if each in name]
        stated = "fp8" if row["quantization"] == "fp8" else next((v for k, v in FORMATS.items() if k in name), None)
        settings = VllmFlags(
            context=int(row["max_model_len"]),
            tp=int(row["tp"]),
            pp=int(row["pp"]),
            utilisation=Fraction(row["gpu_memory_utilization"]),
            dtype_bytes=4 if row["dtype"] == "torch.float32" else 2,
            cache_bytes=1 if row["kv_cache_dtype"] == "fp8" else None,
        )
        yield Startup(row, model_of(Document(shapes[part], name), stated), settings, part in PUBLIC)


def fitted(runs):
    runs = [each for each in runs if each.settings.pp == 1]

    def outside(in_group):
        return median(float(r.logged["non_torch_forward_gib"]) * GIB for r in runs if (r.settings.tp > 1) == in_group)

    def unexplained(has_images):
        return median(
            float(run.logged["activation_memory_gib"]) * GIB - run.estimate(Overheads(0, 0, 0, 0)).activations
            for run in runs
            if bool(run.model.shape.vision_parameters) == has_images
        )

    scratch = unexplained(False)
    return Overheads(*map(int, (outside(False), outside(True), scratch, unexplained(True) - scratch)))


def held_out_errors(runs):
    without = {name: fitted([run for run in runs if run.family != name]) for name in {run.family for run in runs}}
    return [run.error(without[run.family]) for run in runs]


def main():
    runs = list(startups())
    results = list(zip(runs, held_out_errors(runs), strict=True))
    for run, held_out in results:
        fit, logged = run.estimate(), run.logged
        print(
            f"{logged['model']:62} tp{run.settings.tp} pp{run.settings.pp} {run.error():+.2%} held out {held_out:+.2%}"
            f"  weights {fit.weights.total / GIB:.2f}/{logged['weight_memory_gib']}"
            f"  activations {fit.activations / GIB:.2f}/{logged['activation_memory_gib']}"
        )
    for title, chosen in (("public shapes", [each for each in results if each[0].has_public_shape]), ("all", results)):
        shipped, held_out = [abs(run.error()) for run, _ in chosen], [abs(error) for _, error in chosen]
        print(
            f"{title}: {len(chosen)} start-ups, mean {mean(shipped):.2%}, worst {max(shipped):.2%}; "
            f"held out: mean {mean(held_out):.2%}, worst {max(held_out):.2%}"
        )
    print("fitted on all, in MiB:", {name: round(size / 2**20) for name, size in [*vars(fitted(runs)).items()][:4]})
    graphs = [
        abs(run.estimate(release=RELEASES[1]).graphs / GIB - float(run.logged["cuda_graph_estimated_gib"]))
        for run in runs
    ]
    print(f"CUDA graphs against vLLM's own estimate: mean {mean(graphs):.2f} GiB, worst {max(graphs):.2f} GiB")


if __name__ == "__main__":
    main()
