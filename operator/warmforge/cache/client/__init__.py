"""The client side of the shared cache: a local store in front of it, for the agent and for `cache connect`."""
