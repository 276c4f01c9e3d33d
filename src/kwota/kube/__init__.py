"""A library for talking to an API server. It knows nothing of quotas or jobs."""
