"""How a rule says no."""


class Refusal(Exception):
    """Raised, before the command has had any effect, to reject the command in hand."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(message)
        self.type = type
