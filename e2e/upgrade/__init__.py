"""What each release stored and offered, kept as files, so that every later release can be tested against it."""

from pathlib import Path

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/state.json"))
