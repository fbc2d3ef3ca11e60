"""Decides which pods are evicted, patched, or deleted for their controller to create again."""
