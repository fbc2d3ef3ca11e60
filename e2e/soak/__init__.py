"""A seeded run of faults on the real control plane, with an independent checker. See docs/contributing."""
