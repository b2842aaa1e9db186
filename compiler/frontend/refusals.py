"""How lowering fails."""

from vkplan.runtime.format.errors import InputError, ModelError

# How a lowering refuses a node, or trips over one that is malformed.
REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, NotImplementedError, InputError)


class TooLarge(ModelError):
    """The model as a whole is past a limit, so there is no point in trying another way to lower a part of it."""


def cause_of(error: Exception) -> BaseException:
    """What a lowering raised, before the importer named its node."""
    return error.__cause__ if isinstance(error, ModelError) and error.__cause__ is not None else error
