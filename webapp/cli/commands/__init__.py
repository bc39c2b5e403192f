"""One module for each subcommand, or for a pair of them."""
