"""Reads the snapshot by its pools: each node's pool and health, each pod's role, and what each namespace holds."""
