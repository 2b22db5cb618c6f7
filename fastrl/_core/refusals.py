"""The errors that compiled code raises."""


class Refused(ValueError):
    """A message and the values for its braces. Formatting in compiled code is slow to compile."""

    def __str__(self) -> str:
        return self.args[0].format(*self.args[1:])


class DivergenceError(FloatingPointError, ValueError):
    """An update would have left an infinity or a NaN, and was not made."""
