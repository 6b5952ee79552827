"""`warmforge report`: what the pools cost, and whether builds are getting slower. Start at `contents`."""
