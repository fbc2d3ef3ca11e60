"""Decides which loans start, go on and end."""
