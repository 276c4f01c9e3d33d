"""MultiKueue on a cluster: the connections to the workers, and the writes that its rules ask for."""
