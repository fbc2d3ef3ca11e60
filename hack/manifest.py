"""Writes deploy/bulkhead.yaml, the chart with its default values, for clusters that have no Helm."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from bulkhead.sandbox import chart

PATH = Path(__file__).parents[1] / "deploy" / "bulkhead.yaml"


def text(values: Mapping[str, object] | None = None) -> str:
    notice = "# Generated from charts/bulkhead by `make generate`. Do not edit.\n"
    return notice + yaml.safe_dump(chart.NAMESPACE, sort_keys=False) + chart.template(values)


if __name__ == "__main__":
    PATH.write_text(text())
