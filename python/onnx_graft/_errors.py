"""The exceptions of the package, which stand for the command's exit statuses."""


class Error(Exception):
    """The work could not be done, and nothing was written.

    Attributes:
        message: What went wrong, and where.
        hint: What can be done about it. May be empty.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


class UsageError(Error, ValueError):
    """The request itself is wrong: an unknown name, a bad option, a mistake in a rule."""


class VerificationFailed(Error):
    """Verification found that the result computes something else."""


class VerificationNotRun(Error):
    """Verification was asked for, and could not be carried out."""
