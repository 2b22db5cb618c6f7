"""The error that compiled code raises for bad input."""


class Refused(ValueError):
    """A message and the values for its braces. Formatting in compiled code is slow to compile."""

    def __str__(self) -> str:
        return self.args[0].format(*self.args[1:])
