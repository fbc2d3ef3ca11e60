"""What to buy for a demand, and what that costs. `size mix` and `size plan` share it."""
