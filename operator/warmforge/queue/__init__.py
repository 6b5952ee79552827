"""GitHub's queue of jobs as the operator knows it, from webhooks and from polling."""
