"""Bulkhead splits a Kubernetes GPU cluster into reserved inference pools and training burst pools."""

__version__ = "0.3.0"
