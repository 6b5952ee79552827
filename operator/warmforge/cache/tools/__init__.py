"""What the cache knows about the protocol of each build tool."""
