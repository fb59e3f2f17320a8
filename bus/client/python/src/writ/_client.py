"""The synchronous client, which runs the methods of AsyncClient on a background event loop."""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate

from writ._async_client import AsyncClient
from writ._loops import background_loops, run_blocking
from writ._tool import ToolLike
from writ._transport import TokenProvider
from writ._worker import AsyncWorker, Worker
from writ.types import OperationEvent


def _create_blocking_method[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call_method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self.async_client, *args, **kwargs))

    call_method.__name__, call_method.__doc__ = method.__name__, method.__doc__
    return call_method


class Client:
    """The blocking form of AsyncClient, with the same parameters and methods. It is safe for concurrent use."""

    def __init__(
        self, url: str | None = None, token: str | TokenProvider | None = None, *, ca_file: str | None = None, retry_timeout: float = 60
    ) -> None:
        self.async_client = AsyncClient(url, token, ca_file=ca_file, retry_timeout=retry_timeout)

    send_intent = _create_blocking_method(AsyncClient.send_intent)
    call = _create_blocking_method(AsyncClient.call)
    dry_run = _create_blocking_method(AsyncClient.dry_run)
    get_operation = _create_blocking_method(AsyncClient.get_operation)
    find_operation = _create_blocking_method(AsyncClient.find_operation)
    wait = _create_blocking_method(AsyncClient.wait)
    cancel = _create_blocking_method(AsyncClient.cancel)
    list_tools = _create_blocking_method(AsyncClient.list_tools)
    list_approvals = _create_blocking_method(AsyncClient.list_approvals)
    approve = _create_blocking_method(AsyncClient.approve)
    deny = _create_blocking_method(AsyncClient.deny)
    delegate = _create_blocking_method(AsyncClient.delegate)
    revoke = _create_blocking_method(AsyncClient.revoke)
    get_event_cursor = _create_blocking_method(AsyncClient.get_event_cursor)

    def follow_events(
        self, *, after: str | None = None, run: str | None = None, correlation: str | None = None
    ) -> Generator[OperationEvent]:
        """The blocking form of AsyncClient.follow_events."""
        events = self.async_client.follow_events(after=after, run=run, correlation=correlation)
        # If this generator is dropped, the I/O loop finalizes events, which closes the connection.
        while True:
            yield run_blocking(_read_next(events))

    def start_worker(self, upstream: str, tools: Iterable[ToolLike], *, concurrency: int = 0) -> Worker:
        """Like AsyncClient.start_worker, but coroutine functions run on a background loop. The worker stops when the main thread exits."""
        # The functions have their own loop, so that one that blocks does not delay the heartbeats.
        function_loop = background_loops.get_loop("functions")
        return Worker(AsyncWorker(self.async_client._transport, upstream, tools, concurrency, function_loop))


async def _read_next[T](iterator: AsyncIterator[T]) -> T:
    return await anext(iterator)


def get_async_client(client: Client | AsyncClient) -> AsyncClient:
    """Returns the asynchronous form of client."""
    return client.async_client if isinstance(client, Client) else client
