"""The releases of vLLM whose start-up arithmetic is known, and how they differ."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction

from bulkhead.files import values

Version = tuple[int, int]


@dataclass(frozen=True)
class VllmRelease:
    """The defaults and the accounting of one release of vLLM."""

    version: Version
    utilisation: Fraction
    graphs_in_budget: bool = False
    """CUDA graphs come out of the budget, and not out of what it leaves."""
    logs_context_tokens: bool = False
    """The logged cache size is the requests at once times the context, and not the tokens in the cache's blocks."""
    needs_state_per_sequence: bool = False
    """A hybrid model does not start with fewer cache blocks than --max-num-seqs."""
    extra_batches: int = 0
    """The batches that are scheduled ahead, for which windowed layers keep room."""
    measures_cache: bool = False
    """The cache is sized after the warm-up, from the memory that is then free."""
    caches_hybrid_prefixes: bool = False
    """Prefix caching is on by default for hybrid models, and keeps two states a request."""
    refines_expert_blocks: bool = False
    """The scales of block-quantised experts are cut into smaller blocks where a slice needs it."""
    largest_batch: int = 8192
    """The default batch on a GPU of 160 GiB or more."""

    def __str__(self) -> str:
        return "vLLM {}.{}".format(*self.version)


_V19 = VllmRelease((0, 19), Fraction(90, 100))
_V21 = VllmRelease(
    (0, 21), Fraction(92, 100), graphs_in_budget=True, logs_context_tokens=True, needs_state_per_sequence=True
)
_V27 = replace(_V21, version=(0, 27), extra_batches=1)
_V35 = replace(
    _V27,
    version=(0, 35),
    utilisation=Fraction(1),
    measures_cache=True,
    caches_hybrid_prefixes=True,
    refines_expert_blocks=True,
    largest_batch=16_384,
)
RELEASES = (_V19, _V21, _V27, _V35)
DEFAULT = _V19
"""The release that the overheads were measured on."""


def parse_version(text: str) -> Version:
    if text.strip().lower() == "latest":
        return RELEASES[-1].version
    found = re.fullmatch(r"v?(\d{1,3})\.(\d{1,3})(\D.*)?", text.strip().lower(), re.ASCII)
    if not found or (version := (int(found[1]), int(found[2]))) < RELEASES[0].version:
        raise values.BadValue(f"{values.quoted(text)} is not a version from 0.19 on. Write it like 0.27, or latest")
    return version


def release_for(version: Version) -> VllmRelease:
    """The last known release that is no later than this version."""
    return next(release for release in reversed(RELEASES) if release.version <= version)
