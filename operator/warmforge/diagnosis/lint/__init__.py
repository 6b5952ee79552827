"""`warmforge lint`: checks workflow files against the pools. Start at `workflows`."""
