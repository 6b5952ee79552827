"""`warmforge setup github`: creates a GitHub App in the user's browser, and stores its key. Start at `flow`."""
