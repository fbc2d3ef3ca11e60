"""Decides which pool each node should be in, and which nodes to ask an autoscaler for."""
