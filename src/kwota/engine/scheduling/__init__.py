"""The cycles that hand out quota, and the flavor assignment that each entry starts from."""
