"""`warmforge doctor`: checks an installation, and changes nothing. Start at `checks`."""
