"""A model behind an OpenAI-compatible base URL, which is named as NAME@URL."""

import asyncio
import os
import re
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import cached_property
from threading import Condition, Thread
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import parse_qsl, urlsplit

from cachetools import cached

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, abridged, first_line, printable
from feasible_mass.core.records import Json

if TYPE_CHECKING:
    from httpx2 import Request
    from openai import AsyncOpenAI

T = TypeVar("T")
OWN_KEY, OWNER = "FEASIBLE_MASS_API_KEY", "feasible-mass"
RETRIES, SECONDS = 6, 300.0
_NAME_AT_URL = re.compile(r"(.*?)@(https?://.*|localhost\b.*|[\w.-]+:\d+(?:/.*)?)", re.IGNORECASE)
_PUBLIC_QUERY = re.compile(r"(api[-_]?)?version|deployment|model|project|provider|region", re.I)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OF_ONE_REQUEST = (400, 413, 422, 500)
_OPENAI = "https://api.openai.com"
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")


class Refused(InputError):
    """The server cannot answer this request, and may well answer others."""

    def __init__(
        self, message: str, status: int = 400, said: str = "", param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.said, self.param = said, param  # its whole error, and the parameter that it names


@dataclass(frozen=True)
class Endpoint:
    model: str
    url: str
    retries: int = RETRIES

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
        names = (name for name, _ in parse_qsl(parts.query, keep_blank_values=True))
        if "@" in parts.netloc or parts.fragment or not all(map(_PUBLIC_QUERY.fullmatch, names)):
            raise InputError(
                f"the URL of {found[1]} has a login, a fragment or an unknown query. It "
                f"would be stored, so put a key into {_key_variable(parts.hostname)}."
            )
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return cls(found[1], f"{parts.scheme}://{parts.netloc}{path}?{parts.query}".rstrip("?"))

    def __str__(self) -> str:
        return f"{self.model}@{self.url}"

    def complete(self, request: Json, seconds: float | None = None) -> tuple[Json, float]:
        """Return the completion, and the seconds of the try that gave it. Raise TimeoutError once
        all the tries together have taken `seconds`."""
        import httpx2
        import openai

        body = request | {"model": self.model}
        try:
            sent = self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
            response = _within(seconds, sent)
            completion = strict_json.loads(response.text)
            if not isinstance(completion["choices"][0]["message"], dict):
                raise TypeError
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else error.body
            message = self._message(f"answers {error.status_code}: {said or error.body}")
            if error.status_code in _OF_ONE_REQUEST:
                param = error.param if isinstance(error.param, str) else None
                raise Refused(message, error.status_code, error.response.text, param) from None
            raise InputError(f"{message} {self._remedy(error.status_code)}") from None
        except openai.APIConnectionError as error:
            message = self._message(f"cannot be reached: {first_line(error.__cause__ or error)}")
            raise InputError(f"{message} Check the URL, and that its server runs.") from None
        except (ValueError, LookupError, TypeError):
            message = self._message("did not answer with a chat completion")
            raise Refused(f"{message} Give its base URL, which usually ends in /v1.", 502) from None
        return completion, response.elapsed.total_seconds()

    @cached_property
    def is_ours(self) -> bool:
        """Whether it is `feasible-mass serve`, which takes catalogues."""
        import openai

        try:
            listed = _within(SECONDS, self._client.get("/models", cast_to=object))
            return any(each["owned_by"] == OWNER for each in listed["data"])  # type: ignore[index]
        except (openai.APIError, LookupError, TypeError, TimeoutError):
            return False

    @cached_property
    def _gets_openais_settings(self) -> bool:
        """Whether the `OPENAI_*` variables are meant for this server."""
        return _origin(self.url) in map(_origin, (_OPENAI, os.environ.get("OPENAI_BASE_URL", "")))

    @cached_property
    def _key(self) -> str | None:
        host = urlsplit(self.url).hostname
        names = [_key_variable(host)]
        if host in _LOOPBACK:
            names.append(OWN_KEY)
        if self._gets_openais_settings:
            names.append("OPENAI_API_KEY")
        return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)

    @cached_property
    def _client(self) -> "AsyncOpenAI":
        """It retries with a growing pause, and keeps to a server's `Retry-After`."""
        from openai import AsyncOpenAI, DefaultAsyncHttpxClient

        key, parts = self._key or "none", urlsplit(self.url)
        query = dict(parse_qsl(parts.query))
        is_azure = "api-version" in query or (parts.hostname or "").endswith(".azure.com")
        if not (key.isascii() and key.isprintable()):
            raise InputError(
                f"the key for {self.url} holds characters that a header cannot. Set it again."
            )

        async def drop_openais_headers(request: "Request") -> None:
            # The SDK fills them from the environment, whichever server it talks to.
            for name in set(request.headers) - set(_PLAIN_HEADERS):
                del request.headers[name]
            request.headers["User-Agent"] = OWNER
            if _origin(str(request.url)) == _origin(self.url):  # not after a redirect elsewhere
                request.headers["Authorization"] = f"Bearer {key}"
                if is_azure:
                    request.headers["api-key"] = key

        hooks = [] if self._gets_openais_settings and not is_azure else [drop_openais_headers]
        return AsyncOpenAI(
            base_url=self.url.partition("?")[0],
            default_query=query,
            api_key=key,
            max_retries=self.retries,
            timeout=SECONDS,
            http_client=DefaultAsyncHttpxClient(event_hooks={"request": hooks}),
        )

    def _message(self, text: str) -> str:
        text = text.replace(self._key, "the key") if self._key else text
        return printable(f"{self} {abridged(text).rstrip('.')}.")

    def _remedy(self, status: int) -> str:
        if status in (401, 403):
            return f"Put its key into {_key_variable(urlsplit(self.url).hostname)}."
        return "Check the name and the URL." if status == 404 else "Try again later."


def _within(seconds: float | None, request: Coroutine[Any, Any, T]) -> T:
    """Wait for the request. A client's own timeout starts again with every byte that arrives."""
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, seconds), _loop()).result()


@cached({}, condition=Condition())
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url.strip().lower())
    return parts.scheme, parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")


def _key_variable(host: str | None) -> str:
    return "API_KEY_" + re.sub(r"[^A-Z0-9]", "_", (host or "").upper())
