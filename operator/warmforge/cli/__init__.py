"""The `warmforge` command line: flags and printing. The logic is in the packages that each command calls.

A command imports that logic inside its function, so that `--help` and the other commands start quickly.
"""
