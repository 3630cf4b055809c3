"""The error type for problems that users can fix."""

from collections.abc import Iterable


class InputError(ValueError):
    """An input file or a setting is invalid. The message gives the value, the expectation and the remedy.

    The command lines print it without a traceback.
    """


def find_input_error(error: BaseException) -> BaseException | None:
    """Return the ``InputError`` in the cause chain of ``error``, or None. MONAI wraps errors in ``RuntimeError``."""
    cause: BaseException | None = error
    # Compared by name, since a packed bundle raises its own copy of the class.
    while cause is not None and InputError.__name__ not in (base.__name__ for base in type(cause).__mro__):
        cause = cause.__cause__
    return cause


def combine_errors(heading: str, errors: Iterable[InputError]) -> InputError:
    """Return one error that lists the messages of ``errors`` under ``heading``."""
    return InputError("\n  ".join([f"{heading}:", *map(str, errors)]))
