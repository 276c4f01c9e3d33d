"""Typed objects, and the rules that need only one of them."""
