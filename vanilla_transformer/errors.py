"""What the command line reports as one message, without a traceback."""


class UserError(ValueError):
    """A mistake in the user's input or settings. The message names the cause and, if it can, the fix."""


class Interrupted(Exception):
    """Training was asked to stop, and has saved."""
