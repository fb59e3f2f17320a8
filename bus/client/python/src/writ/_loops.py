"""Background event loops, which let synchronous and asynchronous callers share one implementation."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

# The executor starts threads on demand. The limit exceeds an upstream's default concurrency of 512.
_MAX_THREAD_COUNT = 1024


class BackgroundLoops:
    """The event loops and threads of one process. They start on first use."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):  # Windows has no fork.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loops_by_name: dict[str, asyncio.AbstractEventLoop] = {}
        self.executor = ThreadPoolExecutor(_MAX_THREAD_COUNT, "writ-function")

    def get_loop(self, name: str) -> asyncio.AbstractEventLoop:
        """Returns the running loop called name."""
        with self._lock:
            if name not in self._loops_by_name:
                loop = self._loops_by_name[name] = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name=f"writ-{name}", daemon=True).start()
            return self._loops_by_name[name]


background_loops = BackgroundLoops()


def get_io_loop() -> asyncio.AbstractEventLoop:
    """Returns the loop that owns the HTTP connections."""
    return background_loops.get_loop("io")


async def run_on_loop[T](loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs coroutine on loop, with the caller's context variables."""
    if loop is asyncio.get_running_loop():
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs coroutine on the I/O loop, with the caller's context variables, and blocks until it returns."""
    future = asyncio.run_coroutine_threadsafe(coroutine, get_io_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # Stops the coroutine after KeyboardInterrupt.


async def call_function[T](function: Callable[..., T | Awaitable[T]], *args: object) -> T:
    """Calls a user's function. A synchronous one runs in a thread, so that it cannot block the loop."""
    if inspect.iscoroutinefunction(function):
        result: object = function(*args)
    else:
        context = contextvars.copy_context()
        result = await asyncio.wrap_future(background_loops.executor.submit(lambda: context.run(function, *args)))
    return cast(T, await result if inspect.isawaitable(result) else result)
