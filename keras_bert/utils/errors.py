"""The exception for invalid input."""


class InputError(ValueError):
    """An invalid file or argument.

    The message is one line with the cause and the fix. It names parameters in backticks, which a
    command replaces with the corresponding flags.
    """


def get_first_line(error: BaseException) -> str:
    """Returns the first line of the message of `error`, or its type if it has no message."""
    lines = str(getattr(error, "message", error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__
