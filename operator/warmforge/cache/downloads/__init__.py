"""Download caches: folders such as pip's cache, which the agent restores before a job and saves after it.

A folder is stored as a manifest per scope, which lists its files, and as "pieces", which hold the files' content under
their SHA-256. `store.py` is the agent's side, and `routes.py` the shared cache's.
"""
