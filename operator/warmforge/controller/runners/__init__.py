"""The life of a runner pod, from its creation to its removal.

`lifecycle` decides every transition, without I/O. The other modules make the calls to Kubernetes and GitHub around it:
`actions` for what the planner asks, and `agents` for what a pod's agent asks.
"""
