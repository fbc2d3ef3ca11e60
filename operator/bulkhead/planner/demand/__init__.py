"""Finds the workloads of the serving namespaces, and works out how many replicas to hold room for."""
