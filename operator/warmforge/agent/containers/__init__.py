"""A container pool inside its pod: the runner's container hook, and the exec server that runs steps for it.

Neither container need have Python, so both run on a copy of the agent's, which `runtime.py` makes. That copy has only
the standard library. `job_image.py` and `runtime.py` alone run in the agent.
"""
