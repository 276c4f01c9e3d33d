"""One small module for each kind of job, or family of kinds."""
