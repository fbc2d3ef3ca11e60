"""The finance review: what the GPUs did and cost over a period, read from the operator's metrics in Prometheus."""
