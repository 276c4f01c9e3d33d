"""`kwota plan`: the least capacity that meets a target."""
