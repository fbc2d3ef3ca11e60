"""Joins the workloads that Prometheus shows to the apps of a brief."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

from bulkhead.capacity.report.prometheus import Prometheus
from bulkhead.capacity.report.traffic import Question, read_histories
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.history import Traffic
from bulkhead.capacity.sizing.inference.slo import Objective
from bulkhead.capacity.sizing.steps import Working
from bulkhead.errors import BulkheadError

_MOST_APPS = 60

Served = tuple[Brief, dict[str, Traffic]]
"""A brief, and the history of each of its apps that names a model."""


def _names(histories: Sequence[Traffic]) -> Iterator[str]:
    """A name for each that a reservation accepts. A workload keeps its own, unless another has it too."""
    uses, taken = Counter(history.name for history in histories), Counter[str]()
    for history in histories:
        name = history.name if uses[history.name] == 1 else f"{history.name}-{history.namespace}"
        name = re.sub("[^a-z0-9]+", "-", name.rpartition("/")[2].lower())[:63].strip("-") or "serving"
        taken[name] += 1
        yield name if taken[name] == 1 else f"{name[:59].rstrip('-')}-{taken[name]}"


def _with_namespaces(brief: Brief, histories: dict[str, Traffic]) -> Served:
    namespaces = tuple(sorted({history.namespace for history in histories.values()} - {""}))
    if namespaces and "namespaces" not in brief.model_fields_set:
        brief = brief.model_copy(update={"namespaces": namespaces})
    return brief, histories


def _objectives(app: App) -> tuple[Objective, ...]:
    return () if app.replica_qps or app.benchmark else app.objectives


def every_workload(brief: Brief, prometheus: Prometheus, question: Question, working: Working) -> Served:
    """The brief with a copy of its first app for each workload."""
    pattern, *others = brief.apps
    app = brief.settled(pattern)
    found = read_histories(prometheus, replace(question, window=app.window, objectives=_objectives(app)), working.warn)
    names = list(_names(found))
    if len(found) > _MOST_APPS or (len(found) > 1 and (app.replica_qps or app.benchmark)):
        limit = f"one reservation takes {_MOST_APPS}" if len(found) > _MOST_APPS else "one capacity cannot be for all"
        raise BulkheadError(
            f"the history has {len(found)} workloads ({', '.join(names[:8])}), and {limit}. "
            "Choose with --model or --label, or list them in --file."
        )
    for model, number in Counter(model for history in found for model in history.models).items():
        if number > 1:
            working.warn(f"{number} workloads serve {model}, and each is sized for its own peak. Choose with --model.")
    histories = dict(zip(names, found, strict=True))
    apps = [
        pattern.model_copy(update={"name": name, "model": history.models[0]}) for name, history in histories.items()
    ]
    return _with_namespaces(brief.model_copy(update={"apps": (*apps, *others)}), histories)


def listed_workloads(brief: Brief, prometheus: Prometheus, question: Question, working: Working) -> Served:
    """The history of each app that names a model. Of several workloads that serve it, the app's name picks one."""
    models = [app.model for app in brief.apps if app.model]
    if not models:
        raise BulkheadError("no app in the file names a model, so --prometheus has nothing to read. Give one a model.")

    @cache
    def read(window: Fraction, objectives: tuple[Objective, ...]) -> list[Traffic]:
        asked = replace(question, models=models, window=window, objectives=objectives)
        return read_histories(prometheus, asked, working.warn)

    histories = {}
    for app in (brief.settled(app) for app in brief.apps if app.model):
        histories_read = read(app.window, _objectives(app))
        found = [history for history in histories_read if app.model in (history.name, *history.models)]
        found = [history for history in found if history.name == app.name] or found
        if len(found) > 1:
            both = " and ".join(f"{history.namespace}/{history.name}" for history in found[:2])
            fix = "Name the app after its workload, or pass --label namespace=NAME."
            raise BulkheadError(f"{app.name}: {both} both serve {app.model}. {fix}")
        histories[app.name] = found[0]
    return _with_namespaces(brief, histories)
