"""The cheapest split of a usage history into owned, reserved and on-demand GPUs."""
