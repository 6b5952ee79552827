"""Keeps the layers that a Docker pool's daemon pulls, by being the daemon's HTTP and HTTPS proxy.

That is the one way in which every daemon, image store and builder reaches every registry. listener.py takes the
connections, and hosts.py decides which of them go to a registry that we can talk to. All others are passed on unread.
registry.py passes a registry's requests on, but answers for blobs that blobs.py has.

build_registry.py and classic_builds.py keep the layers that builds make in the same way, one for each builder.
"""
