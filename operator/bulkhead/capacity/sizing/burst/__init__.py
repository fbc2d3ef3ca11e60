"""A small burst pool for a list of jobs: a schedule proves that it is enough, and a lower bound how small it is."""
