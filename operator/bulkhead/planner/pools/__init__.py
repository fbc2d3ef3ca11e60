"""Settles which pool has which name, which namespaces and which GPU resources."""
