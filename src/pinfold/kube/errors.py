"""How talking to the API server fails."""

from pinfold.model.errors import PinfoldError


class ApiError(PinfoldError):
    """`status` is the HTTP status, or 0 when no usable answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
