"""The overlap test. `workload` makes harmless copies of a user's workload, and `trial` runs them on one pool."""
