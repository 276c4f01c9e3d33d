"""What `kwota history` and `kwota usage` read and print."""
