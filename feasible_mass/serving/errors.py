"""A failed request, with the status and the error body that OpenAI's API would give it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json

HUNG_UP = 499  # nginx's status for a client that has gone


class ApiError(InputError):
    def __init__(
        self, message: str, param: str | None = None, code: str = "invalid_value", status: int = 400
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status

    @classmethod
    def of(cls, error: BaseException) -> "ApiError":
        """An unexpected error goes to the server's log, and not to the client."""
        if isinstance(error, InputError):
            return error if isinstance(error, ApiError) else cls(str(error))
        logging.getLogger("feasible_mass").error("A request failed.", exc_info=error)
        message = "the server failed on this request. Its log has the cause."
        return cls(message, code="server_error", status=500)

    @property
    def headers(self) -> dict[str, str]:
        """OpenAI's SDKs repeat a request after 429 or 5xx, unless they are told not to."""
        if self.code in ("timeout", "fallback_failed"):
            return {"x-should-retry": "false"}
        return {"Retry-After": "1"} if self.status == 429 else {}

    @property
    def body(self) -> Json:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        fields = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}


@contextmanager
def about(param: str) -> Iterator[None]:
    """Name the request's parameter in any InputError raised inside."""
    try:
        yield
    except ApiError:
        raise
    except InputError as error:
        raise ApiError(str(error), param) from None
