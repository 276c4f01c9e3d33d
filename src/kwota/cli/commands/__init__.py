"""One module for each command. Each has `register(app)`, and imports what is slow only once it runs."""
