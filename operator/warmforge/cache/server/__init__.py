"""The shared cache: one server behind all agents, on a volume or in front of a bucket."""
