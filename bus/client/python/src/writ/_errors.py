"""The package's exceptions."""


class WritError(Exception):
    """The base class of the errors of a request to writ."""


class RefusalError(WritError):
    """writ refused the request. Match on reason; the wording of detail may change."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class TransportError(WritError):
    """Every attempt failed until retry_timeout. The request may have been recorded, so retry a call only with the same key."""


class OutcomeUnknownError(Exception):
    """Raised by a tool's function that cannot tell whether its effect happened. The operation becomes outcome_unknown, not failed."""
