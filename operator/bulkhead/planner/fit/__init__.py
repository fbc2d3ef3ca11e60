"""Asks the model of kube-scheduler whether pods would fit nodes, now or after a failure."""
