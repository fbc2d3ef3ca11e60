"""Compares FailoverReady with the real kube-scheduler, on seeded random clusters."""
