"""The pages. A view reads a form and calls the same functions as the API."""
