"""The client side of the worker protocol, which events/api/worker.go specifies."""

import asyncio
import contextlib
import math
import os
import threading
from collections.abc import Iterable
from typing import Any, Self

from writ._errors import RefusalError, WritError
from writ._json import encode_json
from writ._loops import run_blocking, run_on_loop
from writ._tool import MAX_BATCH_BYTES, Tool, ToolLike, define_tool, format_error, logger, run_job
from writ._transport import Backoff, Transport
from writ.types import WorkerBatch, WorkerJob, WorkerRegistration, WorkerResult, WorkerSession

_REQUEST_TIMEOUT = 4.0
_MAX_BATCH_COUNT = 256
# How long a stopping worker tries to deliver results after its last function has returned.
_FINAL_DELIVERY_TIMEOUT = 30.0


class AsyncWorker:
    """Serves functions as the tools of an upstream. It registers again after writ restarts. As a context manager, it stops on exit."""

    def __init__(
        self, transport: Transport, upstream: str, tools: Iterable[ToolLike], concurrency: int, function_loop: asyncio.AbstractEventLoop
    ) -> None:
        self._transport = transport
        self._function_loop = function_loop
        self._tools_by_name: dict[str, Tool] = {}
        for candidate in tools:
            tool = candidate if isinstance(candidate, Tool) else define_tool(candidate)
            if self._tools_by_name.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"tools has two tools with the name {tool.name!r}, expected distinct names")
        definitions = [tool.build_definition() for tool in self._tools_by_name.values()]
        self._registration: WorkerRegistration = {"upstream": upstream, "tools": definitions, "concurrency": concurrency}
        self._session: WorkerSession = {"session": ""}
        self._cursor = 0
        self._job_tasks: set[asyncio.Task[None]] = set()
        self._cancellable_tasks_by_job_id: dict[str, asyncio.Task[None]] = {}
        self._results: asyncio.Queue[WorkerResult] = asyncio.Queue()
        self._delivery_error: Exception | None = None

    @property
    def withheld(self) -> list[str]:
        """The tools that writ withheld from callers at the last registration, because they differ from their pins."""
        return self._session.get("withheld", [])

    async def start(self) -> None:
        """Registers the tools, and starts polling. start_worker calls it."""
        await self._register(self._transport.retry_timeout)
        self._accept_task = asyncio.create_task(self._accept_jobs())
        self._main_task = asyncio.create_task(self._run())

    async def wait(self) -> None:
        """Returns when the worker has stopped. Raises the error that stopped it, or that prevented the delivery of a result."""
        await asyncio.shield(self._main_task)

    async def stop(self) -> None:
        """Stops accepting calls, finishes those in flight, and unregisters."""
        self._accept_task.cancel()
        await self.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.stop()

    async def _send_request(self, verb: str, body: object, retry_timeout: float = math.inf) -> Any:
        backoff = Backoff(retry_timeout)
        while True:
            try:
                return await self._transport.send_request(f"/v1/worker/{verb}", body, timeout=_REQUEST_TIMEOUT, retry_timeout=retry_timeout)
            except WritError:
                raise
            except Exception as error:
                if retry_timeout != math.inf:
                    raise
                # A running worker outlasts an outage of its token provider.
                logger.warning("could not send the worker's %s request: %r", verb, error)
                await backoff.wait_for_retry(repr(error))

    async def _register(self, retry_timeout: float = math.inf) -> None:
        self._session, self._cursor = await self._send_request("register", self._registration, retry_timeout), 0
        if self.withheld:
            logger.warning("writ withholds the worker's tools %s; run writ tools to see why", self.withheld)

    async def _run(self) -> None:
        background_tasks = [asyncio.create_task(self._send_results())]
        try:
            await asyncio.wait([self._accept_task])
            error = None if self._accept_task.cancelled() else self._accept_task.exception()
            if error:
                logger.error("the worker of upstream %s stops: %s", self._registration["upstream"], error)
            else:
                # The first draining poll returns the jobs that were sent to the abandoned poll.
                with contextlib.suppress(Exception):
                    await self._poll_jobs(is_draining=True, retry_timeout=_REQUEST_TIMEOUT)
                background_tasks.append(asyncio.create_task(self._send_heartbeats()))
            while self._job_tasks:
                await asyncio.wait(self._job_tasks)
            try:
                await asyncio.wait_for(self._results.join(), _FINAL_DELIVERY_TIMEOUT)
            except TimeoutError:
                self._delivery_error = WritError(f"the worker could not deliver its last results within {_FINAL_DELIVERY_TIMEOUT} s")
        finally:
            for task in background_tasks:
                task.cancel()
        with contextlib.suppress(Exception):  # If the request fails, the session expires instead.
            await self._send_request("unregister", {"session": self._session["session"]}, retry_timeout=0)
        if error := error or self._delivery_error:
            raise error

    async def _accept_jobs(self) -> None:
        while True:
            try:
                await self._poll_jobs(is_draining=False)
            except RefusalError as error:
                if error.reason != "not_found":
                    raise
                await self._register()

    async def _send_heartbeats(self) -> None:
        with contextlib.suppress(WritError):
            while True:
                await self._poll_jobs(is_draining=True)

    async def _poll_jobs(self, is_draining: bool, retry_timeout: float = math.inf) -> None:
        poll = {"session": self._session["session"], "cursor": self._cursor, "draining": is_draining}
        batch: WorkerBatch = await self._send_request("poll", poll, retry_timeout)
        self._cursor = batch["cursor"]
        for job in batch.get("jobs", []):
            task = asyncio.create_task(self._run_job(job))
            self._job_tasks.add(task)
            task.add_done_callback(self._job_tasks.discard)
        await asyncio.sleep(0)  # Starts the new tasks, because the same batch may cancel their jobs.
        for job_id in batch.get("cancel", []):
            if cancellable_task := self._cancellable_tasks_by_job_id.pop(job_id, None):
                cancellable_task.cancel()

    async def _run_job(self, job: WorkerJob) -> None:
        tool, task = self._tools_by_name[job["tool"]], asyncio.current_task()
        if tool.is_cancellable and task:
            self._cancellable_tasks_by_job_id[job["id"]] = task
        try:
            result = await run_on_loop(self._function_loop, run_job(tool, job))
        except asyncio.CancelledError:
            result = {"id": job["id"], "error": "the function was cancelled"}
        self._cancellable_tasks_by_job_id.pop(job["id"], None)
        self._results.put_nowait(result)

    async def _send_results(self) -> None:
        while True:
            results = [await self._results.get()]
            while not self._results.empty() and len(results) < _MAX_BATCH_COUNT:
                results.append(self._results.get_nowait())
            await self._send_batch(results)
            for _ in results:
                self._results.task_done()

    async def _send_batch(self, results: list[WorkerResult]) -> None:
        """Delivers results. A batch that is too large or invalid is halved, and an invalid result is replaced with an error."""
        try:
            if len(results) == 1 or len(encode_json(results).encode()) <= MAX_BATCH_BYTES:
                await self._send_request("complete", {"session": self._session["session"], "results": results})
                return
        except WritError as error:
            is_invalid = isinstance(error, RefusalError) and error.reason == "invalid_request"
            if not is_invalid or (len(results) == 1 and "error" in results[0]):
                logger.warning("could not deliver the results of %d jobs to writ: %s", len(results), error)
                self._delivery_error = error
                return
            if len(results) == 1:
                await self._send_batch([{"id": results[0]["id"], "error": f"writ refused the result: {format_error(error)}"}])
                return
        middle_index = len(results) // 2
        await self._send_batch(results[:middle_index])
        await self._send_batch(results[middle_index:])


class Worker:
    """The blocking form of AsyncWorker."""

    def __init__(self, async_worker: AsyncWorker) -> None:
        self._async_worker = async_worker
        self._process_id = os.getpid()
        run_blocking(async_worker.start())
        _running_workers.add(self)

    @property
    def withheld(self) -> list[str]:
        """See AsyncWorker.withheld."""
        return self._async_worker.withheld

    def wait(self) -> None:
        """Blocks until the worker has stopped. Raises the error that stopped it, or that prevented the delivery of a result."""
        run_blocking(self._async_worker.wait())

    def stop(self) -> None:
        """Stops accepting calls, finishes those in flight, and unregisters."""
        _running_workers.discard(self)
        if os.getpid() == self._process_id:  # A forked process does not run the worker.
            run_blocking(self._async_worker.stop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()


def _stop_running_workers() -> None:
    for worker in list(_running_workers):
        with contextlib.suppress(WritError):  # The worker has logged it.
            worker.stop()


_running_workers: set[Worker] = set()
# An atexit handler would run after concurrent.futures has shut down, when no synchronous token provider or function can be called.
threading._register_atexit(_stop_running_workers)  # type: ignore[attr-defined]
