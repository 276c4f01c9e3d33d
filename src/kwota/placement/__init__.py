"""The pod scheduler's queue, filters and gangs."""
