"""Writes a plan to the cluster, in an order that is safe to stop at any point."""
