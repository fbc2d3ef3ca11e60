"""Sizing arithmetic and its file readers. Needs no cluster."""
