"""Authenticated HTTP requests, with retries."""

import asyncio
import functools
import os
import random
import re
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any

import httpx

from writ._errors import RefusalError, TransportError, WritError
from writ._json import decode_json, encode_json
from writ._loops import call_function, get_io_loop, run_on_loop

type TokenProvider = Callable[[], str | Awaitable[str]]

DEFAULT_URL = "http://127.0.0.1:7420"
_LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost"}
_CONNECT_TIMEOUT = 10.0
_RESPONSE_TIMEOUT = 60.0
_INITIAL_RETRY_DELAY = 0.05
_MAX_RETRY_DELAY = 1.0
_TOKEN_PATTERN = re.compile(r"[!-~]+")


@functools.cache
def _get_http_client(loop: asyncio.AbstractEventLoop, ca_file: str | None, is_loopback: bool) -> httpx.AsyncClient:
    """Returns the connection pool that all clients with these settings share. A forked process has another loop."""
    return httpx.AsyncClient(
        verify=ssl.create_default_context(cafile=ca_file) if ca_file else True,
        trust_env=not is_loopback,  # A proxy must not receive the token of a local server.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
    )


class Backoff:
    """The delays between the attempts of one request."""

    def __init__(self, retry_timeout: float) -> None:
        self._retry_timeout = retry_timeout
        self._deadline: float | None = None
        self._delay = _INITIAL_RETRY_DELAY

    async def wait_for_retry(self, failure: str, min_delay: float = 0) -> None:
        """Sleeps until the next attempt. Raises TransportError if the first failure was retry_timeout seconds ago."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._retry_timeout
        if time.monotonic() >= self._deadline:
            raise TransportError(f"no response from writ within retry_timeout ({self._retry_timeout} s): {failure}")
        await asyncio.sleep(max(min_delay, self._delay * random.uniform(0.5, 1)))
        self._delay = min(2 * self._delay, _MAX_RETRY_DELAY)


class Transport:
    """Sends requests to one server, from any event loop."""

    def __init__(self, url: str | None, token: str | TokenProvider | None, ca_file: str | None, retry_timeout: float) -> None:
        self.url = (url or os.environ.get("WRIT_URL") or DEFAULT_URL).rstrip("/")
        parsed_url = httpx.URL(self.url)
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
            raise ValueError(f"url is {self.url!r}, expected an http or https URL such as {DEFAULT_URL}")
        self._token = os.environ.get("WRIT_TOKEN", "") if token is None else token
        if not self._token:
            raise ValueError("token is empty: pass a token or a token provider, or set WRIT_TOKEN")
        self.ca_file = ca_file
        self.retry_timeout = retry_timeout
        self._is_loopback = parsed_url.host in _LOOPBACK_HOSTS

    async def get_token(self) -> str:
        """Returns the token for one attempt."""
        token = self._token if isinstance(self._token, str) else await call_function(self._token)
        if not isinstance(token, str) or not _TOKEN_PATTERN.fullmatch(token.strip()):
            raise ValueError("token is not a string of printable ASCII characters without spaces")
        return token.strip()

    async def send_request(
        self,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str | None] | None = None,
        form: Mapping[str, object] | None = None,
        timeout: float = _RESPONSE_TIMEOUT,
        retry_timeout: float | None = None,
    ) -> Any:
        """Sends a POST with body or form, or else a GET, and returns the decoded response."""
        options: dict[str, Any] = {"method": "GET"}
        if form is not None:
            options = {"method": "POST", "data": form}
        elif body is not None:
            options = {"method": "POST", "content": encode_json(body).encode(), "headers": {"Content-Type": "application/json"}}
        backoff = Backoff(self.retry_timeout if retry_timeout is None else retry_timeout)
        return decode_json((await self._send_with_retry(path, query, timeout, backoff, options)).content)

    async def stream_lines(self, path: str, query: Mapping[str, str | None]) -> AsyncGenerator[bytes]:
        """Yields the complete lines of the response to a GET, until the response ends or the connection fails."""
        backoff = Backoff(self.retry_timeout)
        response = await self._send_with_retry(path, query, _RESPONSE_TIMEOUT, backoff, {"method": "GET"}, is_stream=True)
        # httpx's aiter_lines also splits at Unicode line separators, which a JSON string may contain.
        chunks, partial_line = response.aiter_bytes(), b""

        async def read_chunk() -> bytes | None:
            return await anext(chunks, None)

        try:
            while (chunk := await run_on_loop(get_io_loop(), read_chunk())) is not None:
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                for line in lines:
                    yield line.removesuffix(b"\r")
        except httpx.TransportError:
            return
        finally:
            await run_on_loop(get_io_loop(), response.aclose())

    async def _send_with_retry(
        self,
        path: str,
        query: Mapping[str, str | None] | None,
        timeout: float,
        backoff: Backoff,
        options: dict[str, Any],
        is_stream: bool = False,
    ) -> httpx.Response:
        loop = get_io_loop()
        http_client = _get_http_client(loop, self.ca_file, self._is_loopback)
        while True:
            request = http_client.build_request(
                url=self.url + path,
                params=omit_none(query or {}),
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
                **options,
            )
            request.headers["Authorization"] = f"Bearer {await self.get_token()}"
            try:
                response = await run_on_loop(loop, http_client.send(request, stream=is_stream))
                if response.is_success:
                    return response
                await run_on_loop(loop, response.aread())
            except httpx.TransportError as error:
                await backoff.wait_for_retry(f"{self.url}{path}: {error!r}")
                continue
            failure = _decode_failure(response)
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS and not response.is_server_error:
                raise failure
            retry_after = response.headers.get("Retry-After", "")
            await backoff.wait_for_retry(str(failure), int(retry_after) if retry_after.isdecimal() else 0)


def omit_none[T](members: Mapping[str, T | None]) -> dict[str, T]:
    """Returns members without those whose value is None."""
    return {name: value for name, value in members.items() if value is not None}


def _decode_failure(response: httpx.Response) -> WritError:
    try:
        body = decode_json(response.content)
        return RefusalError(body["reason"], body.get("detail") or body.get("error_description", ""))
    except (ValueError, KeyError, TypeError):
        return WritError(f"{response.url} responded with status {response.status_code} and {response.text[:200]!r}, expected writ's JSON")
