"""How lowering fails."""

from vkplan.runtime.format.errors import InputError, ModelError

# How a lowering refuses a node, or trips over one that is malformed.
REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, NotImplementedError, InputError)


class TooLarge(ModelError):
    """The model as a whole is past a limit, so there is no point in trying another way to lower a part of it."""


def is_misfit(error: BaseException) -> bool:
    """Whether a node makes no sense for its shapes, as against being beyond the compiler."""
    while isinstance(error, ModelError) and not isinstance(error, TooLarge) and error.__cause__ is not None:
        error = error.__cause__
    return isinstance(error, ValueError) and not isinstance(error, ModelError)
