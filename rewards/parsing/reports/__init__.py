"""Reading the results that test runners write."""
