"""What operators see of a running Kwota: logs, health, metrics and the visibility API."""
