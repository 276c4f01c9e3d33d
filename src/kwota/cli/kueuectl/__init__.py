"""What the commands that work on a cluster's queues do. `cli.commands` declares their arguments."""
