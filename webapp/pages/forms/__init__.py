"""Forms, made from the same configs that the API and the folder format validate."""
