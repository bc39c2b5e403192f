"""Finding the answer in a reply: slots, numbers, JSON and formulas."""
