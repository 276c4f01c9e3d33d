"""Who gets quota and who loses it."""
