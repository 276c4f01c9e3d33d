"""Who waits, in what order, and which of them are worth a look."""
