"""Each figure beside its floor, measured in turns on one sandbox. docs/reference/figures.md has the method."""
