"""Whether a model fits a card, worked out as vLLM does at start-up: what is left of its budget becomes KV cache."""
