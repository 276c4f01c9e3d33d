"""The life cycle that every kind of job shares."""
