"""Errors that the person who ran the command can fix."""


class CacheProblem(Exception):
    """The message gives the cause and the fix."""
