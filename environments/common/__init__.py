"""Small modules that the whole project uses: configs, errors, limits, text and JSON."""
