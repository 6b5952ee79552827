"""The sidecar of a runner pod, and the scripts that it installs for the job's container.

The agent holds what job code must not: the pod's token and the cache volume. It registers the runner, asks the operator
what the job may do, and serves the cache on loopback. Start at service.py, and for the job's side at
scripts/entrypoint.sh.
"""
