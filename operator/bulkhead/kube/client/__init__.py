"""Reaches the API server: kubeconfigs, requests, discovery and the Lease."""
