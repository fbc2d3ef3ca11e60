"""What a set of files would change on a cluster, worked out with the operator's own planner and no write."""
