"""What each kind of job asks for, and the edits that start and stop it."""
