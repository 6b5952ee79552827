"""The compiler launcher, which runs in the job's container, once for each compile.

It works out a key that holds everything a compile's outputs depend on, and has the outputs stored or restored under it.
`agent/runtime.py` copies it into the pod with a Python of its own, and `agent/scripts/compile/front.sh` starts it.

Each import costs every compile of a build. So a hit loads no `re`, `typing`, `dataclasses`, `pathlib`, `contextlib` or
`subprocess`, and the modules that only a miss needs are imported where they are used.
"""
