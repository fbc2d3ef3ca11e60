from math import ceil

import pytest
from kubernetes.utils import parse_quantity

from bulkhead.kube.parse.quantities import amount


@pytest.mark.parametrize(
    "suffix", ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ei", "e3", "E-2"]
)
def test_quantities_are_read_as_the_kubernetes_library_reads_them(suffix):
    for number in ("0", "3", "+1.5", ".25", "2."):
        assert amount("memory", number + suffix) == ceil(parse_quantity(number + suffix))
