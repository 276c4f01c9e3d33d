"""`kwota server`: it only reads the cluster, records its history, and answers questions about it."""
