"""The Kubernetes client, the watch cache, leader election, and the writes that apply a plan."""
