"""Predicts what kube-scheduler would do. Pure: this package knows Kubernetes, and nothing of pools.

`filters.fits` says whether one pod fits one node, and why not. `simulate.simulate` places sets of pods on many nodes.
"""
