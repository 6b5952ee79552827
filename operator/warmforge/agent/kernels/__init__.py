"""Keeps the caches of Triton, TorchInductor, JAX and the CUDA driver between pods.

Only `routes.py` runs in the agent. The rest is the *watcher*, which runs in the job's container, as the job's user, on
a copy of the agent's Python. It sees which framework each of the job's processes loads, and fills that one's cache
folder while the process is still importing. So it may import only the standard library. Start at `watcher.py`.
"""
