"""A model behind an OpenAI-compatible base URL, which is named as NAME@URL."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, abridged, first_line, printable
from feasible_mass.core.records import Json

if TYPE_CHECKING:
    from openai import OpenAI

OWN_KEY, OWNER = "FEASIBLE_MASS_API_KEY", "feasible-mass"
RETRIES, SECONDS = 6, 300.0
_NAME_AT_URL = re.compile(r"(.*?)@(https?://.*|localhost\b.*|[\w.-]+:\d+(?:/.*)?)", re.IGNORECASE)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OF_ONE_REQUEST = (400, 413, 422, 500)


class Refused(InputError):
    """The server cannot answer this request, and may well answer others."""

    def __init__(self, message: str, status: int = 400, unsupported: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.unsupported = unsupported  # the parameter that it does not take


@dataclass(frozen=True)
class Endpoint:
    model: str
    url: str
    retries: int = RETRIES
    seconds: float = SECONDS

    @classmethod
    def named(cls, name: str) -> Self | None:
        """Return None for a name that holds no URL."""
        if not (found := _NAME_AT_URL.fullmatch(name)) and not re.match("https?://", name):
            return None
        if not found or not found[1] or re.match("https?://", name):
            raise InputError("a URL needs its model's name before it. Write NAME@URL.")
        try:
            parts = urlsplit(found[2] if "://" in found[2] else f"http://{found[2]}")
            is_whole = parts.hostname and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole:
            raise InputError(f"the URL of {found[1]} has no host or port. Correct it.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                f"the URL of {found[1]} holds more than a host and a path, which would be stored. "
                f"Put a key into {_key_variable(parts.hostname)}."
            )
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return cls(found[1], f"{parts.scheme}://{parts.netloc}{path}")

    def __str__(self) -> str:
        return f"{self.model}@{self.url}"

    def complete(self, request: Json) -> tuple[Json, float]:
        """Return the completion, and the seconds of the try that gave it."""
        import httpx2
        import openai

        body = request | {"model": self.model}
        try:
            response = self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
            completion = strict_json.loads(response.text)
            if not isinstance(completion["choices"][0]["message"], dict):
                raise TypeError
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else error.body
            message = self._message(f"answers {error.status_code}: {said or error.body}")
            if error.status_code in _OF_ONE_REQUEST:
                is_named = str(error.code).startswith("unsupported")
                raise Refused(
                    message, error.status_code, error.param if is_named else None
                ) from None
            raise InputError(f"{message} {self._remedy(error.status_code)}") from None
        except openai.APIConnectionError as error:
            message = self._message(f"cannot be reached: {first_line(error.__cause__ or error)}")
            raise InputError(f"{message} Check the URL, and that its server runs.") from None
        except (ValueError, LookupError, TypeError):
            message = self._message("answers with no chat completion")
            raise InputError(f"{message} Give its base URL, which mostly ends in /v1.") from None
        return completion, response.elapsed.total_seconds()

    @cached_property
    def is_ours(self) -> bool:
        """Whether it is `feasible-mass serve`, which takes catalogues."""
        import openai

        try:
            return any(each.owned_by == OWNER for each in self._client.models.list().data)
        except (openai.APIError, AttributeError, TypeError):
            return False

    @cached_property
    def _key(self) -> str | None:
        host = urlsplit(self.url).hostname
        openais = "api.openai.com", urlsplit(os.environ.get("OPENAI_BASE_URL", "")).hostname
        names = [_key_variable(host), *[OWN_KEY] * (host in _LOOPBACK)]
        names += ["OPENAI_API_KEY"] * (host in (*_LOOPBACK, *openais))  # not another provider's
        return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)

    @cached_property
    def _client(self) -> "OpenAI":
        """It retries with a growing pause, and keeps to a server's `Retry-After`."""
        from openai import OpenAI

        key = self._key or "none"
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"the key for {self.url} holds odd characters. Set it again.")
        return OpenAI(
            base_url=self.url, api_key=key, max_retries=self.retries, timeout=self.seconds
        )

    def _message(self, text: str) -> str:
        text = text.replace(self._key, "the key") if self._key else text
        return printable(f"{self} {abridged(text).rstrip('.')}.")

    def _remedy(self, status: int) -> str:
        if status in (401, 403):
            return f"Put its key into {_key_variable(urlsplit(self.url).hostname)}."
        return "Check the name and the URL." if status == 404 else "Try again later."


def _key_variable(host: str | None) -> str:
    return "API_KEY_" + re.sub(r"[^A-Z0-9]", "_", (host or "").upper())
