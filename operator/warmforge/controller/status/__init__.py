"""What the operator reports: pool status, the published queue, conditions, events and metrics."""
