"""The asynchronous client, which has the logic of both clients."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict, Unpack, cast
from urllib.parse import quote

from writ._errors import RefusalError
from writ._json import decode_json
from writ._tool import ToolLike
from writ._transport import Backoff, TokenProvider, Transport, omit_none
from writ._worker import AsyncWorker
from writ.types import ApproveResponse, Inbox, Inspection, Intent, Operation, OperationEvent, Revocation, TokenResponse
from writ.types import Tool as ToolInfo

RUNNING_STATES = frozenset({"pending", "awaiting_approval", "started"})
# A call responds when its tool returns, so this exceeds an upstream's default timeout of 5 minutes.
_CALL_TIMEOUT = 330.0
_MAX_POLL_DURATION = 30.0
# writ ends a poll early only when the operation ends, so a wait for any other change polls at this interval.
_STATE_POLL_INTERVAL = 1.0


class CallOptions(TypedDict, total=False):
    """The members of an Intent other than the tool and its arguments."""

    key: str
    run: str
    turn: str
    seen: list[str]
    justification: str
    expect: int
    lease: str
    fence: int
    approval: str
    correlation: str
    traceparent: str
    tracestate: str
    baggage: str


class AsyncClient:
    """A client of writ's HTTP API. It works on any event loop, shares its connections with other clients, and needs no closing.

    url defaults to WRIT_URL, and token to WRIT_TOKEN. A token provider is called before each request, so it should cache its token.
    ca_file is a PEM file of private certificate authorities. After a network error or an overload, a request is resent unchanged
    for retry_timeout seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | TokenProvider | None = None, *, ca_file: str | None = None, retry_timeout: float = 60
    ) -> None:
        self._transport = Transport(url, token, ca_file, retry_timeout)

    async def send_intent(self, intent: Intent) -> Operation:
        """Sends a call or a plan, and returns its operation once it has ended or awaits approval."""
        return cast(Operation, await self._transport.send_request("/v1/intents", intent, timeout=_CALL_TIMEOUT))

    async def call(self, tool: str, args: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]) -> Operation:
        """Calls tool, and returns its operation once it has ended or awaits approval. An effect requires key.

        A refused or failed call returns an operation too: check its state.
        """
        return await self.send_intent(cast(Intent, {"tool": tool, "args": args or {}, **options}))

    async def dry_run(self, tool: str, args: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]) -> Operation:
        """Returns the state that the call would reach now. Nothing is recorded or run."""
        return await self.send_intent(cast(Intent, {"tool": tool, "args": args or {}, **options, "dry_run": True}))

    async def get_operation(self, operation_id: str) -> Inspection:
        """Returns an operation's current state. A user token also gets its arguments."""
        return cast(Inspection, await self._transport.send_request(_format_path("operations", operation_id)))

    async def find_operation(self, key: str) -> Inspection | None:
        """Returns the operation with the idempotency key, or None."""
        try:
            return cast(Inspection, await self._transport.send_request("/v1/operations", query={"key": key}))
        except RefusalError as error:
            if error.reason == "not_found":
                return None
            raise

    async def wait(self, operation_id: str, *, timeout: float = math.inf, states: Collection[str] = RUNNING_STATES) -> Operation:
        """Returns the operation once its state is not in states, or in its current state after timeout seconds.

        If an approver edited the call, it waits for the successor and returns that.
        """
        deadline = time.monotonic() + timeout
        max_poll_duration = _MAX_POLL_DURATION if RUNNING_STATES.issubset(states) else _STATE_POLL_INTERVAL
        poll_duration = 0.0
        while True:
            query = {"wait": f"{math.ceil(poll_duration * 1000)}ms"}
            operation: Operation = await self._transport.send_request(_format_path("operations", operation_id), query=query)
            poll_duration = min(max_poll_duration, deadline - time.monotonic())
            if operation["reason"] == "approval_edited":
                operation_id, poll_duration = operation["successor"], 0
            elif operation["state"] not in states or poll_duration <= 0:
                return operation
            elif operation["state"] not in RUNNING_STATES:
                await asyncio.sleep(min(poll_duration, _STATE_POLL_INTERVAL))
                poll_duration = 0

    async def cancel(self, operation_id: str) -> Operation:
        """Cancels an operation. An effect that has started continues."""
        return cast(Operation, await self._transport.send_request(_format_path("operations", operation_id, "cancel"), {}))

    async def list_tools(self) -> list[ToolInfo]:
        """Returns the tools that the token can use."""
        return cast(list[ToolInfo], (await self._transport.send_request("/v1/tools"))["tools"])

    async def list_approvals(self, *, run: str | None = None) -> list[Inspection]:
        """Returns the calls that await approval, oldest first. It requires a user token."""
        operations: list[Inspection] = []
        query = {"run": run}
        while True:
            page: Inbox = await self._transport.send_request("/v1/approvals", query=query)
            operations += page["operations"]
            if "next" not in page:
                return operations
            query["after"] = page["next"]

    async def approve(
        self, operation_id: str, *, args: Mapping[str, Any] | None = None, message: str | None = None, note: str | None = None
    ) -> ApproveResponse:
        """Approves a call, with a user token. args replaces its arguments. The agent reads message; note is only for the audit."""
        body = omit_none({"args": args, "message": message, "note": note})
        return cast(ApproveResponse, await self._transport.send_request(_format_path("operations", operation_id, "approve"), body))

    async def deny(self, operation_id: str, *, message: str | None = None, note: str | None = None) -> Operation:
        """Denies a call, with a user token. The agent reads message; note is only for the audit."""
        body = omit_none({"message": message, "note": note})
        return cast(Operation, await self._transport.send_request(_format_path("operations", operation_id, "deny"), body))

    async def delegate(
        self,
        actor: str,
        *,
        subject: str | None = None,
        scopes: Sequence[str] | None = None,
        tools: Sequence[str] | None = None,
        objects: Sequence[str] | None = None,
        when: str | None = None,
        purpose: str | None = None,
        ttl: str | None = None,
        depth: int | None = None,
        max_calls: int | None = None,
        budgets: Mapping[str, str | int | Decimal] | None = None,
        key: str | None = None,
    ) -> TokenResponse:
        """Returns a narrower token for actor. An omitted limit is inherited. With key, a rerun gets the same grant and budgets."""
        for name, values in {"scopes": scopes, "tools": tools, "objects": objects}.items():
            # A form cannot express an empty list, and an omitted parameter would mean no limit.
            if values is not None and (isinstance(values, str) or not values):
                raise ValueError(f"{name} is {values!r}, expected None or a non-empty list of strings")
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "subject_token": await self._transport.get_token(),
            "actor": actor,
            "subject": subject,
            "scope": scopes and " ".join(scopes),
            "tools": tools and ",".join(tools),
            "object": objects and list(objects),
            "when": when,
            "purpose": purpose,
            "ttl": ttl,
            "depth": depth,
            "max_calls": max_calls,
            "budget": [f"{name}={amount}" for name, amount in (budgets or {}).items()],
            "key": key,
        }
        return cast(TokenResponse, await self._transport.send_request("/oauth/token", form=omit_none(form)))

    async def revoke(self, grant_id: str) -> Revocation:
        """Revokes a grant and its descendants. The ID "self" names the token's own grant."""
        return cast(Revocation, await self._transport.send_request(_format_path("grants", grant_id, "revoke"), {}))

    async def follow_events(
        self, *, after: str | None = None, run: str | None = None, correlation: str | None = None
    ) -> AsyncGenerator[OperationEvent]:
        """Yields each change of state of the caller's operations, and resumes after a lost connection.

        after is an event's cursor, a result of get_event_cursor, or "0" for the start of the log. The default is the first iteration.
        """
        async with contextlib.aclosing(self._follow_messages({"after": after, "run": run, "correlation": correlation})) as messages:
            async for _, data in messages:
                if data:
                    yield decode_json(data)

    async def get_event_cursor(self) -> str:
        """Returns the current position in the event stream. follow_events after it misses no later event."""
        async with contextlib.aclosing(self._follow_messages({})) as messages:
            cursor, _ = await anext(messages)
            return cursor

    async def _follow_messages(self, query: dict[str, str | None]) -> AsyncGenerator[tuple[str, bytes]]:
        """Yields the ID and the data of each server-sent event that has an ID, and reconnects after the last one."""
        backoff = Backoff(math.inf)
        while True:
            fields: dict[bytes, bytes] = {}
            async with contextlib.aclosing(self._transport.stream_lines("/v1/events", query)) as lines:
                async for line in lines:
                    if line:
                        name, _, value = line.partition(b":")
                        fields[name] = value.removeprefix(b" ")
                        continue
                    if b"id" in fields:
                        cursor = query["after"] = fields[b"id"].decode()
                        yield cursor, fields.get(b"data", b"")
                    fields = {}
            await backoff.wait_for_retry("the event stream ended")

    async def start_worker(self, upstream: str, tools: Iterable[ToolLike], *, concurrency: int = 0) -> AsyncWorker:
        """Serves tools as upstream, and returns once they can be called. It requires the own token of the upstream's workload.

        Coroutine functions run on the current event loop, and other functions in threads. concurrency limits the calls in flight.
        """
        worker = AsyncWorker(self._transport, upstream, tools, concurrency, asyncio.get_running_loop())
        await worker.start()
        return worker


def _format_path(collection: str, item_id: str, action: str = "") -> str:
    if item_id in ("", ".", ".."):
        raise ValueError(f"the ID is {item_id!r}, expected the ID of one of writ's {collection}")
    return f"/v1/{collection}/{quote(item_id, safe='')}" + (action and f"/{action}")
