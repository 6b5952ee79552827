"""The build cache: the disk store, the tools' protocols, the shared cache and its clients, and download caches.

Nothing here knows of Kubernetes or GitHub.
"""
