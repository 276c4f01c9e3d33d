"""The rules of MultiKueue: which worker runs a job, and what is to be written there and on the manager."""
