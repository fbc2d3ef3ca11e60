"""`bulkhead init`: a first split, proposed from what runs on a cluster."""
