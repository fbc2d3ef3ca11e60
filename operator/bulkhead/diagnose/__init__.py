"""Read-only answers about a cluster: `status`, `why`, `plan`, `doctor`, and what `approve` shows."""
