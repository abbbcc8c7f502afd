"""What the command line reports as one message, without a traceback."""


class UserError(ValueError):
    """A mistake in the user's input or settings. The message names the cause and, if it can, the fix.

    A setting's name goes in backticks, as `learning_rate`. The command line shows it as its flag.
    """


class Interrupted(KeyboardInterrupt, Exception):
    """Training was asked to stop by a signal, and has saved."""
