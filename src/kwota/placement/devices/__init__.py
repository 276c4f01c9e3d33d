"""Dynamic resource allocation: which devices exist, who holds them, and which a pod gets."""
