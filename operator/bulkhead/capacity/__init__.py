"""Capacity planning: `bulkhead size` and `bulkhead report`. The operator never imports this package."""
