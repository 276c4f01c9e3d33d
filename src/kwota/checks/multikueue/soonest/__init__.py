"""Kwota's own dispatcher: it asks first the worker on which the engine estimates the soonest start."""
