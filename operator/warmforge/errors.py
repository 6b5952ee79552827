"""The error that ends a command with a message, in place of a traceback."""


class UserError(Exception):
    """A problem that the user can fix, such as a mistyped URL. The message says what is wrong and what to do."""
