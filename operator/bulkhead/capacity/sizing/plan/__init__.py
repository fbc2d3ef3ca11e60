"""Serving, training, data preparation and a strategic reserve, joined into the pools to apply and the mix to buy."""
