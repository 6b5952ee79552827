"""The agent's side of `cache.git`. It lends a job the stored objects of a remote repository, and stores new ones.

The job's side is in scripts/git; front.sh there explains the whole.
"""
