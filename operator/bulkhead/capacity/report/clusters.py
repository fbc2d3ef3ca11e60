"""Tells the clusters in one Prometheus apart, so that their GPUs are never added up unasked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from bulkhead.capacity.report.prometheus import MINUTE, Prometheus, selector
from bulkhead.errors import BulkheadError

Labels = Mapping[str, str]

_NAMES_A_CLUSTER = re.compile(r"(\w+_)?cluster(_?(name|id|uid))?|region|env|environment", re.IGNORECASE)
_OF_A_TARGET = ("job", "instance", "pod", "namespace", "service", "container", "endpoint", "node")
_HANDOVER = 15 * MINUTE
"""A leader's series may outlive it for this long, and so overlap with the next leader's."""
_PROBES = 1000


def several(one: Labels, other: Labels) -> BulkheadError:
    one, other = sorted((one, other), key=lambda labels: sorted(labels.items()))
    differ = [name for name in sorted({*one, *other}) if one.get(name) != other.get(name)]
    differ = list(filter(_NAMES_A_CLUSTER.fullmatch, differ)) or differ
    shown = (", ".join(f"{name}={target.get(name, '')}" for name in differ) for target in (one, other))
    example = next(
        (f"{name}={labels[name]}" for name in differ for labels in (one, other) if name in labels), "cluster=prod"
    )
    return BulkheadError(
        f"this Prometheus holds several clusters ({' and '.join(shown)}). Choose one, like --label {example}."
    )


def identify(targets: Iterable[Labels]) -> dict[str, str]:
    """The labels that name the cluster of these scrape targets. Targets that name different clusters are refused."""
    first: dict[str, Labels] = {}
    for target in sorted(targets, key=lambda labels: sorted(labels.items())):
        for name in filter(_NAMES_A_CLUSTER.fullmatch, target):
            if first.setdefault(name, target)[name] != target[name]:
                raise several(first[name], target)
    return {name: target[name] for name, target in first.items()}


def require_one(prometheus: Prometheus, labels: Labels, start: int, end: int) -> None:
    """Refuse if `bulkhead_gpus` comes from several clusters, even where no label is named for the cluster."""
    step = max((end - start) // _PROBES, MINUTE)
    query = f"sum without (pool, class, state) ({selector('bulkhead_gpus', labels)})"
    targets = [(series.labels, dict(series.samples)) for series in prometheus.query_range(query, start, end, step)]
    identify(target for target, _ in targets)
    for (one, its), (other, theirs) in combinations(targets, 2):
        together = its.keys() & theirs.keys()
        # One operator that is scraped twice gives the same figures under the same pod.
        are_two_pods = len({labels["pod"] for labels in (one, other) if "pod" in labels}) > 1
        mostly_differ = 2 * sum(its[at] != theirs[at] for at in together) > len(together)
        if (len(together) - 1) * step > _HANDOVER and (are_two_pods or mostly_differ):
            raise several(one, other)


class Cluster:
    """Selects one cluster's series."""

    def __init__(self, chosen: Labels, targets: Sequence[Labels]) -> None:
        """`chosen` are the user's labels, and `targets` those of the operators that were found with them."""
        self.names, self._chosen = identify(targets), chosen
        self._patterns = {name: f"{re.escape(value)}|" for name, value in self.names.items()}

    def own(self, metric: str, **labels: str) -> str:
        """A selector for one of Bulkhead's metrics."""
        return selector(metric, {**self._chosen, **labels}, self._patterns)

    def foreign(self, metric: str, **labels: str) -> str:
        """A selector for another exporter's metric, whose job and pod are not the operator's."""
        shared = {name: value for name, value in self._chosen.items() if name not in _OF_A_TARGET}
        return selector(metric, shared | labels, self._patterns)
