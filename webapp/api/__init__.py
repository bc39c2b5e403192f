"""The REST API. An endpoint checks its input and calls the same functions as a page."""
