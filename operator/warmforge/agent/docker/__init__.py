"""A proxy in front of a Docker pool's daemon, which gives each of the job's containers the cache.

relay.py passes connections on, and shows some requests to editor.py. The editor works out what a container should gain
(variables.py, bazel.py), and leaves that in files (handover.py) for scripts/docker-runc.sh to apply.
The same process keeps the layers that the daemon pulls (pulls/).
"""
