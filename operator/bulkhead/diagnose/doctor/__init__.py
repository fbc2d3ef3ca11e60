"""`bulkhead doctor`: checks a cluster and an installation. It needs no operator."""
