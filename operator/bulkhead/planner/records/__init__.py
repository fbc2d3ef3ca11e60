"""The planner's input and output: a snapshot of the cluster as frozen records, and the actions that a plan can hold."""
