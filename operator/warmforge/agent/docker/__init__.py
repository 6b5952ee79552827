"""A proxy before the Docker daemon, which gives each container the cache."""
