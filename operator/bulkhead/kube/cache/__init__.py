"""Keeps the records of a cluster, and builds the planner's snapshot from them."""
