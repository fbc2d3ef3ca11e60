"""Asks the API server, by dry runs, what it would admit."""
