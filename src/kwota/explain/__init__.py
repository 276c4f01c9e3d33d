"""Why a job waits and when it will start, from an engine of our own that is given what a cluster stores."""
