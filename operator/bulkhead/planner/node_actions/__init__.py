"""Turns the allocation into each node's labels, taints and annotations."""
