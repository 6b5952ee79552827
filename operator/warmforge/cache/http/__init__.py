"""The HTTP side that the agent, the shared cache and `cache connect` have in common."""
