"""Failures as OpenAI's error bodies."""

import logging

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.serving.chat_request import ParameterError
from feasible_mass.serving.fallback import FallbackError
from feasible_mass.serving.service import NO_SUCH_MODEL
from feasible_mass.serving.watched_catalogs import CatalogUnreadable

HUNG_UP, TIMEOUT = 499, "timeout"


class HttpError(Exception):
    def __init__(self, status: int, message: str, code: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self._code, self._param = status, code, param

    @classmethod
    def of(cls, error: BaseException) -> "HttpError":
        if isinstance(error, ParameterError):
            status = 404 if error.code == NO_SUCH_MODEL else 400
            return cls(status, str(error), error.code, error.param)
        if isinstance(error, CatalogUnreadable):
            return cls(503, str(error), "catalog_unreadable")
        if isinstance(error, InputError):
            return cls(400, str(error), "invalid_value")
        if isinstance(error, FallbackError):
            return cls(502, str(error), "fallback_failed")
        logging.getLogger("feasible_mass").error("A request failed.", exc_info=error)
        return cls(500, "the server failed on this request. Its log has the cause.", "server_error")

    @property
    def headers(self) -> dict[str, str]:
        """OpenAI's SDKs repeat a request after 429 or 5xx, unless they are told not to."""
        if self._code in (TIMEOUT, "fallback_failed"):
            return {"x-should-retry": "false"}
        return {"Retry-After": "1"} if self.status == 429 else {}

    @property
    def body(self) -> Json:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        return {
            "error": {"message": str(self), "type": kind, "param": self._param, "code": self._code}
        }
