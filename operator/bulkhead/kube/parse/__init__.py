"""Turns the API server's JSON into the planner's records."""
