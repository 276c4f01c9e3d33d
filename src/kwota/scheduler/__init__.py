"""The pod scheduler on a cluster."""
